"""Sixteen values at a time, inside kernels.

The compiler does not vectorise loops with look-ups, masks or short runs, so those say it outright. A `Lanes` value
takes the arithmetic, bit and comparison operators, with another of its type or with a scalar. LLVM turns them into
whatever the processor has. Arrays are one-dimensional and contiguous.

The functions here are numba intrinsics: each takes a typing context and its arguments' types, and gives the signature
of the call and the code for it.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing import signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

WIDTH = 16
Lanes = Any
# Callers leave out the typing context, which its type stubs do not know.
intrinsic: Any = extending.intrinsic

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_ARITHMETIC = {operator.add: "add", operator.sub: "sub", operator.mul: "mul", operator.truediv: "div"}
_BITWISE = {operator.and_: "and_", operator.or_: "or_", operator.lshift: "shl", operator.rshift: "lshr"}
_COMPARISONS = {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}


class _LanesType(types.Type):
    def __init__(self, element: types.Type) -> None:
        self.element: Any = element
        super().__init__(f"Lanes({element})")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), WIDTH))


def _repeated(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, WIDTH), ir.Undefined)
    return builder.shuffle_vector(
        builder.insert_element(empty, scalar, _I32(0)), empty, ir.VectorType(_I32, WIDTH)(None)
    )


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any, wanted: _LanesType) -> Any:
    return value if kind == wanted else _repeated(builder, context.cast(builder, value, kind, wanted.element))


def _shared_type(*kinds: Any) -> _LanesType | None:
    found = {kind for kind in kinds if isinstance(kind, _LanesType)}
    return found.pop() if len(found) == 1 else None


def _register(operation: Any) -> None:
    @infer_global(operation)
    class Typing(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            kind = _shared_type(*arguments)
            return (
                signature(_LanesType(types.boolean) if operation in _COMPARISONS else kind, *arguments)
                if kind
                else None
            )

    @lower_builtin(operation, _LanesType, _LanesType)
    @lower_builtin(operation, _LanesType, types.Number)
    @lower_builtin(operation, types.Number, _LanesType)
    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        kind = _shared_type(*call.args)
        assert kind
        left, right = (_as_lanes(context, builder, *both, kind) for both in zip(values, call.args, strict=True))
        is_float = isinstance(kind.element, types.Float)
        if operation in _COMPARISONS:
            compare = (
                builder.fcmp_ordered
                if is_float
                else builder.icmp_signed
                if kind.element.signed
                else builder.icmp_unsigned
            )
            return compare(_COMPARISONS[operation], left, right)
        return getattr(builder, _BITWISE.get(operation) or "f" * is_float + _ARITHMETIC[operation])(left, right)


for _operation in (*_ARITHMETIC, *_BITWISE, *_COMPARISONS):
    _register(_operation)


def _suffix(vector: Any) -> str:
    return f"v{WIDTH}{vector.element.intrinsic_name}"


def _llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    declared = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(result, [v.type for v in values]), f"llvm.{name}"
    )
    return builder.call(declared, values)


def _window(context: Any, builder: Any, call: Any, values: Any) -> tuple[Any, Any, Any, Any]:
    """For an array and a start: the vector type, the address, whether all lanes fit, and which do."""
    array, start = (
        context.make_array(call.args[0])(context, builder, values[0]),
        context.cast(builder, values[1], call.args[1], types.int64),
    )
    vector, left = context.get_value_type(_LanesType(call.args[0].dtype)), builder.sub(array.nitems, start)
    inside = builder.icmp_signed("<", ir.VectorType(_I64, WIDTH)(list(range(WIDTH))), _repeated(builder, left))
    address = builder.bitcast(builder.gep(array.data, [start]), vector.as_pointer())
    return vector, address, builder.icmp_signed(">=", left, _I64(WIDTH)), inside


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """`array[start : start + 16]`, with zeros past its end."""

    def code(context: Any, builder: Any, call: Any, values: Any) -> Any:
        vector, address, fits, inside = _window(context, builder, call, values)
        result = cgutils.alloca_once(builder, vector)
        with builder.if_else(fits, likely=True) as (whole, partial):
            with whole:
                builder.store(builder.load(address, align=1), result)
            with partial:
                builder.store(
                    _llvm(builder, f"masked.load.{_suffix(vector)}.p0", vector, address, _I32(1), inside, vector(None)),
                    result,
                )
        return builder.load(result)

    return _LanesType(array.dtype)(array, start), code


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Set `array[start : start + 16]` to lanes of its type, or to a scalar."""

    def code(context: Any, builder: Any, call: Any, values: Any) -> Any:
        vector, address, fits, inside = _window(context, builder, call, values)
        stored = _as_lanes(context, builder, values[2], lanes, _LanesType(array.dtype))
        with builder.if_else(fits, likely=True) as (whole, partial):
            with whole:
                builder.store(stored, address, align=1)
            with partial:
                _llvm(builder, f"masked.store.{_suffix(vector)}.p0", ir.VoidType(), stored, address, _I32(1), inside)

    return types.void(array, start, lanes), code


@intrinsic
def gather(_: Any, array: Any, indices: Any, offset: Any) -> Any:
    """`array[offset + indices]`, for int32 lanes that are all in range."""

    def code(context: Any, builder: Any, call: Any, values: Any) -> Any:
        data, result = (
            context.make_array(array)(context, builder, values[0]).data,
            context.get_value_type(call.return_type)(None),
        )
        data = builder.gep(data, [values[2]])
        # Single loads beat the gather instructions of most processors, and through memory they need no shuffles.
        slots = cgutils.alloca_once(builder, values[1].type)
        builder.store(values[1], slots)
        for lane in range(WIDTH):
            index = builder.load_atomic(
                builder.gep(builder.bitcast(slots, _I32.as_pointer()), [_I32(lane)]), "monotonic", 4
            )
            result = builder.insert_element(
                result, builder.load(builder.gep(data, [builder.zext(index, _I64)])), _I32(lane)
            )
        return result

    return _LanesType(array.dtype)(array, indices, types.int64), code


@intrinsic
def counting(_: Any, dtype: Any) -> Any:
    """0 to 15."""
    kind = _LanesType(dtype.instance_type)
    return kind(dtype), lambda context, *_: context.get_value_type(kind)(list(range(WIDTH)))


@intrinsic
def convert(_: Any, lanes: Any, dtype: Any) -> Any:
    """Between integers and floats, or between integers. A float is cut towards zero, and must be in range."""
    source, target = lanes.element, dtype.instance_type
    if isinstance(target, types.Float):
        instruction = "sitofp" if source.signed else "uitofp"
    else:
        instruction = (
            "fptosi" if isinstance(source, types.Float) else "trunc" if target.bitwidth < source.bitwidth else "zext"
        )

    def code(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return (
            values[0]
            if source == target
            else getattr(builder, instruction)(values[0], context.get_value_type(call.return_type))
        )

    return _LanesType(target)(lanes, dtype), code


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """One of the two may be a scalar."""
    kind = _shared_type(chosen, otherwise)
    assert kind

    def code(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return builder.select(values[0], *(_as_lanes(context, builder, values[i], call.args[i], kind) for i in (1, 2)))

    return kind(mask, chosen, otherwise), code


def _unary(name: str) -> Any:
    def typer(_: Any, lanes: Any) -> Any:
        return lanes(lanes), lambda context, builder, call, v: _llvm(
            builder, f"{name}.{_suffix(v[0].type)}", v[0].type, v[0]
        )

    typer.__name__ = name
    return intrinsic(typer)


floor, absolute = _unary("floor"), _unary("fabs")


@intrinsic
def smallest(_: Any, lanes: Any) -> Any:
    """Of float lanes."""
    return lanes.element(lanes), lambda context, builder, call, v: _llvm(
        builder, f"vector.reduce.fmin.{_suffix(v[0].type)}", v[0].type.element, v[0]
    )


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A mask as an integer, with the first lane in the lowest bit."""
    return types.int64(mask), lambda context, builder, call, v: builder.zext(
        builder.bitcast(v[0], ir.IntType(WIDTH)), _I64
    )


@intrinsic
def count_bits(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, call, values: builder.ctpop(values[0])


@intrinsic
def lowest_bit(_: Any, value: Any) -> Any:
    """The index of the lowest set bit."""
    return types.int64(types.int64), lambda context, builder, call, values: builder.cttz(values[0], cgutils.false_bit)
