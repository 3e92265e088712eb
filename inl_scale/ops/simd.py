"""Vector instructions for Numba. Its automatic vectoriser wastes most of the time on rows as short as ours."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
_FAST = ("contract",)


def _element(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


def vector_at(context: Any, builder: Any, kind: Any, array: Any, offset: Any, lanes: int) -> Any:
    vector = ir.VectorType(context.get_value_type(kind.dtype), lanes)
    return builder.bitcast(_element(context, builder, kind, array, offset), vector.as_pointer())


def broadcast(builder: Any, number: Any, lanes: int) -> Any:
    lane = ir.IntType(32)
    first = builder.insert_element(ir.VectorType(number.type, lanes)(ir.Undefined), number, lane(0))
    return builder.shuffle_vector(first, first, ir.VectorType(lane, lanes)([0] * lanes))


@intrinsic
def add_scaled(_: Any, out: Any, at: Any, weight: Any, x: Any, start: Any) -> Any:
    """out[at : at + LANES] += weight * x[start : start + LANES], on flat arrays of one type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        total = vector_at(context, builder, out, arguments[0], arguments[1], LANES)
        term = vector_at(context, builder, x, arguments[3], arguments[4], LANES)
        product = builder.fmul(broadcast(builder, arguments[2], LANES), builder.load(term, align=1), flags=_FAST)
        builder.store(builder.fadd(builder.load(total, align=1), product, flags=_FAST), total, align=1)

    return types.void(out, types.int64, out.dtype, x, types.int64), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading the cache line of a flat array's element."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word = ir.IntType(32)
        address = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [address, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(
            function,
            [builder.bitcast(_element(context, builder, array, *arguments), address), word(0), word(3), word(1)],
        )

    return types.void(array, types.int64), generate
