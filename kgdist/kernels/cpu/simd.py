"""Vectors of float32 as a Numba type, with arithmetic operators; a scalar operand is broadcast.

LLVM maps a vector onto as many registers as the machine needs for it. Every lane goes through the same
instructions, so a result does not depend on its place in a row.
"""

import operator
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from kgdist.kernels.cpu.jit import inline

LANES = 16
Vector = Any  # exists only in compiled code
_ALIGNMENT = ir.IntType(32)(4)


def aligned(*shape: int) -> np.ndarray:
    """Zeros whose rows start on a cache line and are widened to whole vectors."""
    shape = (*shape[:-1], -(-shape[-1] // LANES) * LANES)
    size = int(np.prod(shape))
    memory = np.zeros(size + LANES, dtype=np.float32)
    skip = -memory.ctypes.data // 4 % LANES
    return memory[skip : skip + size].reshape(shape)


class _VectorType(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.llvm = ir.VectorType(ir.FloatType(), lanes)
        super().__init__(name=f"float32x{lanes}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


def zeros_of(lanes: int) -> Callable[[], Vector]:
    """A function that gives a vector of `lanes` zeros."""
    vector = _VectorType(lanes)
    return intrinsic(lambda _: (vector(), lambda *_: ir.Constant(vector.llvm, None)))


zeros = zeros_of(LANES)


def _address(builder: Any, context: Any, row_type: Any, row: Any, column: Any, vector: _VectorType) -> Any:
    first = context.make_array(row_type)(context, builder, row).data
    return builder.bitcast(builder.gep(first, [column]), vector.llvm.as_pointer())


@intrinsic
def load_like(_: Any, like: Any, row: Any, column: Any) -> Any:
    """As many floats of a contiguous row as `like` has lanes."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_address(builder, context, row, args[1], args[2], like), align=4)

    return like(like, row, types.intp), emit


@intrinsic
def store(_: Any, row: Any, column: Any, value: Any) -> Any:
    """Write a vector to a row, from a column on."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[2], _address(builder, context, row, args[0], args[1], value), align=4)

    return types.none(row, types.intp, value), emit


@inline
def load(row: np.ndarray, column: int) -> Vector:
    """The vector of LANES floats that starts at a column of a row."""
    return load_like(zeros(), row, column)


def _within(builder: Any, name: str, signature: Any, count: Any, *args: Any) -> Any:
    """Call one of LLVM's masked moves, on the first `count` lanes. None in `args` is the place of the mask."""
    places = ir.VectorType(ir.IntType(32), LANES)
    mask = builder.icmp_signed(
        "<", places(list(range(LANES))), _broadcast(builder, builder.trunc(count, places.element), places)
    )
    arguments = [mask if arg is None else arg for arg in args]
    kind = ir.FunctionType(signature, [argument.type for argument in arguments])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.{name}.v{LANES}f32.p0"), arguments
    )


@intrinsic
def load_last(_: Any, row: Any, column: Any, count: Any) -> Any:
    """Fewer than LANES floats, and then zeros. What follows them in memory is not touched."""
    vector = _VectorType(LANES)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _address(builder, context, row, args[0], args[1], vector)
        return _within(builder, "load", vector.llvm, args[2], address, _ALIGNMENT, None, vector.llvm(None))

    return vector(row, types.intp, types.intp), emit


@intrinsic
def store_last(_: Any, row: Any, column: Any, count: Any, value: Any) -> Any:
    """Write only the last `count` lanes of a vector that starts at a column."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = _address(builder, context, row, args[0], args[1], value)
        _within(builder, "store", ir.VoidType(), args[2], args[3], address, _ALIGNMENT, None)

    return types.none(row, types.intp, types.intp, value), emit


@intrinsic
def prefetch(_: Any, row: Any, column: Any) -> Any:
    """Ask for the cache line of an element."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = _address(builder, context, row, args[0], args[1], _VectorType(LANES))
        arguments = [address, *map(ir.IntType(32), (0, 3, 1))]  # to read, into every cache, as data
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), arguments)

    return types.none(row, types.intp), emit


def _lanewise(function: Any, arity: int, emit: Callable[..., Any], scalar_result: bool = False) -> Any:
    """Teach Numba `function` for any mix of vectors and scalars; `emit(builder, *vectors)` writes its IR."""

    class Typing(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, args: Any, _: Any) -> Any:
            vector = next((arg for arg in args if isinstance(arg, _VectorType)), None)
            if vector is None:
                return None
            return (types.float32 if scalar_result else vector)(
                *(arg if arg == vector else types.float32 for arg in args)
            )

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = next(arg.type for arg in args if isinstance(arg.type, ir.VectorType))
        return emit(builder, *(arg if arg.type == vector else _broadcast(builder, arg, vector) for arg in args))

    infer_global(function, types.Function(Typing))
    for kinds in product((_VectorType, types.float32), repeat=arity):
        if _VectorType in kinds:
            lower_builtin(function, *kinds)(lower)
    return function


def _new(arity: int, emit: Callable[..., Any], scalar_result: bool = False) -> Callable[..., Vector]:
    return _lanewise(lambda *operands: NotImplemented, arity, emit, scalar_result)


def _integers(vector: Any, value: int) -> Any:
    return ir.Constant(ir.VectorType(ir.IntType(32), vector.count), [value] * vector.count)


def _broadcast(builder: Any, scalar: Any, vector: Any) -> Any:
    first = builder.insert_element(ir.Constant(vector, None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _integers(vector, 0))


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *args: Any) -> Any:
        vector = args[0].type
        signature = ir.FunctionType(vector, [vector] * len(args))
        function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{vector.count}f32")
        return builder.call(function, args)

    return emit


def _where_greater(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return _where_greater(builder, b, a, b, a)  # a NaN in `a` survives


def _fold(combine: Callable[..., Any]) -> Callable[..., Any]:
    def emit(builder: Any, value: Any) -> Any:
        while (half := value.type.count // 2) > 0:
            picks = ir.VectorType(ir.IntType(32), half)
            halves = (builder.shuffle_vector(value, value, picks(list(range(i, i + half)))) for i in (0, half))
            value = combine(builder, *halves)
        return builder.extract_element(value, ir.IntType(32)(0))

    return emit


def _shifted(builder: Any, shift: Callable[..., Any], value: Any) -> Any:
    mantissa_bits = _integers(value.type, 23)
    return shift(builder.bitcast(value, mantissa_bits.type), mantissa_bits)


for _operators, _emit in {
    (operator.add, operator.iadd): ir.IRBuilder.fadd,
    (operator.sub, operator.isub): ir.IRBuilder.fsub,
    (operator.mul, operator.imul): ir.IRBuilder.fmul,
    (operator.truediv, operator.itruediv): ir.IRBuilder.fdiv,
}.items():
    for _operator in _operators:
        _lanewise(_operator, 2, _emit)
_lanewise(operator.neg, 1, ir.IRBuilder.fneg)
_lanewise(abs, 1, _llvm("fabs"))

sqrt = _new(1, _llvm("sqrt"))
maximum = _new(2, _maximum)
multiply_add = _new(3, _llvm("fmuladd"))  # a * b + c
where_greater = _new(4, _where_greater)  # c where a > b, else d
sum_lanes = _new(1, _fold(ir.IRBuilder.fadd), scalar_result=True)
max_lanes = _new(1, _fold(_maximum), scalar_result=True)
_to_exponent = _new(1, lambda builder, x: builder.bitcast(_shifted(builder, builder.shl, x), x.type))
_from_exponent = _new(1, lambda builder, x: builder.sitofp(_shifted(builder, builder.lshr, x), x.type))

_BIAS = 127
_ROUNDER = 1.5 * 2**23 + _BIAS  # adding it leaves round(x) + _BIAS in the low bits
_LN2 = float(np.log(2))


@inline
def exp(x: Vector) -> Vector:
    """For x up to 88, as 2^n e^r with |r| <= ln(2) / 2. Exactly 0 below -80."""
    rounded = multiply_add(x, 1 / _LN2, _ROUNDER)
    r = multiply_add(rounded - _ROUNDER, -_LN2, x)
    series = multiply_add(multiply_add(multiply_add(r, 1 / 720, 1 / 120), r, 1 / 24), r, 1 / 6)
    series = multiply_add(multiply_add(multiply_add(series, r, 0.5), r, 1.0), r, 1.0)
    return where_greater(-80.0, x, 0.0, series * _to_exponent(rounded))


@inline
def log(x: Vector) -> Vector:
    """For positive x, as n ln(2) + 2 atanh((m - 1) / (m + 1)) with m = x / 2^n near 1."""
    n = _from_exponent(x * 2**0.5) - _BIAS
    m = x * _to_exponent(_ROUNDER - n)
    s = (m - 1.0) / (m + 1.0)
    t = s * s
    series = multiply_add(multiply_add(multiply_add(t, 2 / 7, 2 / 5), t, 2 / 3), t, 2.0)
    return multiply_add(n, _LN2, s * series)
