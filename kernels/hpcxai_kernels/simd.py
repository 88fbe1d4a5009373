"""Short vectors of float32 for Numba, which by itself vectorises only whole loops and keeps no block in registers.

They are LLVM's own vectors, so they compile for any processor. They add and subtract, and multiply by a number.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

MAY_FUSE = ["contract"]
intrinsic: Any = extending.intrinsic
"""Numba's annotations count the typing context among the arguments of a call."""


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector({lanes})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.lanes))


def _address(context: Any, builder: Any, array_type: Any, arguments: Any, vector: Any) -> Any:
    """Of the array and the index that the arguments start with."""
    data = context.make_array(array_type)(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


@intrinsic(prefer_literal=True)
def zeros(_: Any, lanes: Any) -> Any:
    vector = Vector(lanes.literal_value)
    return vector(lanes), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


@intrinsic
def load(_: Any, array: Any, index: Any, like: Any) -> Any:
    """As many values as `like` has, from that place in a contiguous array's memory. Bounds are not checked."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, arguments, arguments[2].type), align=4)

    return like(array, types.intp, like), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, arguments, arguments[2].type), align=4)

    return types.none(array, types.intp, vector), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to fetch that place into the cache. It may lie outside the array."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address, number = _address(context, builder, array, arguments, ir.IntType(8)), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [address, number(0), number(3), number(1)])  # To read, into every level, data.

    return types.none(array, types.intp), emit


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first, second = arguments
            if not isinstance(left, Vector):
                first = builder.insert_element(second, first, ir.IntType(32)(0))
                first = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), right.lanes)(None))
            return getattr(builder, instruction)(first, second, flags=MAY_FUSE)

        return right(left if isinstance(left, Vector) else types.float32, right), emit

    @overload(operation)
    def _for_vectors(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if isinstance(right, Vector) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
