"""Vector instructions for Numba. Its automatic vectoriser wastes most of the time on rows as short as ours.

A strip is 32 numbers as one value, so that a kernel can keep its sums in registers. Arrays are flat, and nothing
checks their bounds.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8
STRIP = 32
_FAST = ("contract", "reassoc", "nsz")


def _element(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


def vector_at(context: Any, builder: Any, kind: Any, array: Any, offset: Any, lanes: int) -> Any:
    vector = ir.VectorType(context.get_value_type(kind.dtype), lanes)
    return builder.bitcast(_element(context, builder, kind, array, offset), vector.as_pointer())


def _widened(builder: Any, address: Any) -> Any:
    """Load a vector. An int16 array holds bfloat16, which is the upper half of a float32."""
    value = builder.load(address, align=1)
    if value.type.element != ir.IntType(16):
        return value
    words = ir.VectorType(ir.IntType(32), value.type.count)
    shifted = builder.shl(builder.zext(value, words), words([16] * words.count))
    return builder.bitcast(shifted, ir.VectorType(ir.FloatType(), words.count))


def _number_type(array: Any) -> Any:
    return types.float32 if array.dtype == types.int16 else array.dtype


def broadcast(builder: Any, number: Any, lanes: int) -> Any:
    lane = ir.IntType(32)
    first = builder.insert_element(ir.VectorType(number.type, lanes)(ir.Undefined), number, lane(0))
    return builder.shuffle_vector(first, first, ir.VectorType(lane, lanes)([0] * lanes))


@intrinsic
def add_scaled(_: Any, out: Any, at: Any, weight: Any, x: Any, start: Any) -> Any:
    """out[at : at + LANES] += weight * x[start : start + LANES]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        total = vector_at(context, builder, out, arguments[0], arguments[1], LANES)
        term = vector_at(context, builder, x, arguments[3], arguments[4], LANES)
        product = builder.fmul(broadcast(builder, arguments[2], LANES), _widened(builder, term), flags=_FAST)
        builder.store(builder.fadd(builder.load(total, align=1), product, flags=_FAST), total, align=1)

    return types.void(out, types.int64, out.dtype, x, types.int64), generate


@intrinsic
def number_at(_: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _widened(builder, vector_at(context, builder, array, arguments[0], arguments[1], 1))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return _number_type(array)(array, types.int64), generate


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


class _Strip(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Strip({dtype})")


@register_model(_Strip)
class _StripModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Strip) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), STRIP))


def _in_place(generate: Callable[..., Any], array: Any) -> Callable[..., Any]:
    """Wrap an intrinsic whose first arguments are an array and an offset. `generate` gets the strip's address."""
    return lambda context, builder, _, arguments: generate(
        builder, vector_at(context, builder, array, arguments[0], arguments[1], STRIP), *arguments[2:]
    )


@intrinsic
def zeros(_: Any, like: Any) -> Any:
    kind = _Strip(like.dtype)
    return kind(like), lambda context, *_: context.get_value_type(kind)(None)


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    return _Strip(_number_type(array))(array, types.int64), _in_place(_widened, array)


@intrinsic
def store(_: Any, array: Any, at: Any, strip: Any) -> Any:
    def generate(builder: Any, address: Any, value: Any) -> None:
        builder.store(value, address, align=1)

    return types.void(array, types.int64, strip), _in_place(generate, array)


@intrinsic
def plus_product(_: Any, total: Any, factor: Any, strip: Any) -> Any:
    """Total + factor * strip, where `factor` is a number or a strip."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left = arguments[1] if factor == strip else broadcast(builder, arguments[1], STRIP)
        return builder.fadd(arguments[0], builder.fmul(left, arguments[2], flags=_FAST), flags=_FAST)

    return strip(total, strip if factor == strip else strip.dtype, strip), generate


@intrinsic
def summed(_: Any, strip: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = arguments[0].type.element
        kind = ir.FunctionType(number, [number, arguments[0].type])
        name = f"llvm.vector.reduce.fadd.v{STRIP}f{strip.dtype.bitwidth}"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, name), [number(0), arguments[0]], fastmath=_FAST
        )

    return strip.dtype(strip), generate


@intrinsic
def through(_: Any, gate: Any, at: Any, strip: Any) -> Any:
    """`strip` where the bytes of `gate` are -1, and zero where they are 0."""

    def generate(builder: Any, address: Any, value: Any) -> Any:
        bits = ir.VectorType(ir.IntType(strip.dtype.bitwidth), STRIP)
        mask = builder.sext(builder.load(address, align=1), bits)
        return builder.bitcast(builder.and_(builder.bitcast(value, bits), mask), value.type)

    return strip(gate, types.int64, strip), _in_place(generate, gate)


@intrinsic
def shut_unless_positive(_: Any, gate: Any, at: Any, strip: Any) -> Any:
    """NaN leaves the gate open, so that it reaches the loss."""

    def generate(builder: Any, address: Any, value: Any) -> None:
        held = builder.load(address, align=1)
        positive = builder.sext(builder.fcmp_unordered(">", value, value.type(None)), held.type)
        builder.store(builder.and_(held, positive), address, align=1)

    return types.void(gate, types.int64, strip), _in_place(generate, gate)
