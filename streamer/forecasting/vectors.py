"""Vector instructions for the kernels. Left to itself, LLVM unrolls loops this short and moves one number at a time.

Arrays are contiguous float32, with at least `size` items. `size` is a constant. Nothing here checks a bound.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

_intrinsic: Any = extending.intrinsic(prefer_literal=True)
_FLOAT, _INT, _ADDRESS = ir.FloatType(), ir.IntType(32), ir.IntType(8).as_pointer()
_CACHE_LINE = 64


@_intrinsic
def dot(_: Any, left: Any, right: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        factors = (builder.load(at, align=4) for at in _vectors(context, builder, signature, arguments, size))
        products = builder.fmul(*factors, flags=["contract"])
        name = f"llvm.vector.reduce.fadd.v{size.literal_value}f32"
        return _call(builder, name, _FLOAT, [_FLOAT(-0.0), products], fastmath=["reassoc"])

    return types.float32(left, right, size), emit


@_intrinsic
def scale(_: Any, target: Any, source: Any, factor: Any, size: Any) -> Any:
    """target = factor * source. The two may overlap."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, of = _vectors(context, builder, signature, arguments, size)
        builder.store(_scaled(builder, of, arguments[2]), to, align=4)

    return types.void(target, source, types.float32, size), emit


@_intrinsic
def add_scaled(_: Any, target: Any, source: Any, factor: Any, size: Any) -> Any:
    """target += factor * source"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, of = _vectors(context, builder, signature, arguments, size)
        total = builder.fadd(builder.load(to, align=4), _scaled(builder, of, arguments[2]), flags=["contract"])
        builder.store(total, to, align=4)

    return types.void(target, source, types.float32, size), emit


@_intrinsic
def prefetch(_: Any, record: Any, part: Any, size: Any) -> Any:
    """Start to bring one of a record's parts of `size` bytes into the cache. `part` is a constant too."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = part.literal_value * size.literal_value
        for offset in range(start, start + size.literal_value, _CACHE_LINE):
            address = builder.gep(builder.bitcast(arguments[0], _ADDRESS), [_INT(offset)])
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _INT(0), _INT(3), _INT(1)])  # read, keep, data

    return types.void(record, part, size), emit


def _vectors(context: Any, builder: Any, signature: Any, arguments: Any, size: Any) -> list[Any]:
    """The addresses of the first two arguments, as vectors."""
    pointer = ir.VectorType(_FLOAT, size.literal_value).as_pointer()
    arrays = (context.make_array(signature.args[at])(context, builder, arguments[at]) for at in range(2))
    return [builder.bitcast(array.data, pointer) for array in arrays]


def _scaled(builder: Any, address: Any, factor: Any) -> Any:
    vector = builder.load(address, align=4)
    first = builder.insert_element(vector, factor, _INT(0))
    factors = builder.shuffle_vector(first, first, ir.VectorType(_INT, vector.type.count)(None))
    return builder.fmul(factors, vector, flags=["contract"])


def _call(builder: Any, name: str, result: Any, arguments: list[Any], **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **options)
