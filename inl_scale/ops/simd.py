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


@intrinsic
def add_scaled(_: Any, out: Any, at: Any, weight: Any, x: Any, start: Any) -> Any:
    """out[at : at + LANES] += weight * x[start : start + LANES], on flat arrays of one type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(context.get_value_type(out.dtype), LANES)
        total = builder.bitcast(_element(context, builder, out, *arguments[:2]), vector.as_pointer())
        term = builder.bitcast(_element(context, builder, x, *arguments[3:]), vector.as_pointer())
        lane = ir.IntType(32)
        factor = builder.insert_element(vector(ir.Undefined), arguments[2], lane(0))
        factor = builder.shuffle_vector(factor, factor, ir.VectorType(lane, LANES)([0] * LANES))
        product = builder.fmul(factor, builder.load(term, align=1), flags=_FAST)
        builder.store(builder.fadd(builder.load(total, align=1), product, flags=_FAST), total, align=1)

    return types.void(out, types.int64, out.dtype, x, types.int64), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading the cache line of a flat array's element."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word, address = ir.IntType(32), ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [address, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(
            function,
            [builder.bitcast(_element(context, builder, array, *arguments), address), word(0), word(3), word(1)],
        )

    return types.void(array, types.int64), generate
