"""`Lanes`: a run of numbers that numba keeps in vector registers.

A kernel loads a block of rows as one value and does arithmetic on it. The result is vector code by
construction, and a unit's sum stays in registers while its children stream past.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# Those of the CPU that numba compiles for, which its settings may make another than this one.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
WIDTH = 16 if "+avx512f" in _FEATURES.split(",") else 8  # float32 in one register
BLOCK = 8 * WIDTH  # eight registers hide the latency of a multiply-add
PART = WIDTH  # activations need more temporaries, so they take a block in parts


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int, compared: Any = None) -> None:
        """A mask has the dtype boolean, and remembers the dtype that was `compared` to make it."""
        self.dtype, self.count, self.compared = dtype, count, compared
        super().__init__(f"Lanes({dtype}, {count}, {compared})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _shuffle(builder: Any, vector: Any, positions: Any) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(positions)), list(positions))
    return builder.shuffle_vector(vector, vector, mask)


def as_lanes(context: Any, builder: Any, value: Any, given: Any, lanes: Lanes) -> Any:
    """Spread a scalar over the lanes, in their precision: a literal must not widen float32."""
    if isinstance(given, Lanes):
        return value
    scalar = context.cast(builder, value, given, lanes.dtype)
    single = ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined)
    return _shuffle(builder, builder.insert_element(single, scalar, ir.IntType(32)(0)), [0] * lanes.count)


def call_llvm(builder: Any, name: str, vector: Any) -> Any:
    suffix = f"v{vector.type.count}f{32 if isinstance(vector.type.element, ir.FloatType) else 64}"
    signature = ir.FunctionType(vector.type, [vector.type])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"{name}.{suffix}"), [vector]
    )


def define_binary(function: Any, emit: Callable[[Any, Any, Any], Any], gives_mask: bool = False) -> None:
    """Teach numba `function` for two Lanes, or for Lanes and a scalar."""

    def common(left: Any, right: Any) -> Lanes | None:
        lanes = {side for side in (left, right) if not isinstance(side, types.Number)}
        only = lanes.pop() if len(lanes) == 1 else None
        return only if isinstance(only, Lanes) and isinstance(only.dtype, types.Float) else None

    def result(left: Any, right: Any) -> Lanes | None:
        lanes = common(left, right)
        return Lanes(types.boolean, lanes.count, lanes.dtype) if lanes and gives_mask else lanes

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes: Any = common(*signature.args)
        sides = (as_lanes(context, builder, *side, lanes) for side in zip(args, signature.args, strict=True))
        return emit(builder, *sides)

    type_callable(function)(lambda context: result)
    for pair in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *pair)(lower)


def define_unary(function: Any, emit: Callable[[Any, Any], Any]) -> None:
    type_callable(function)(lambda context: lambda value: value if isinstance(value, Lanes) else None)
    lower_builtin(function, Lanes)(lambda context, builder, signature, args: emit(builder, args[0]))


def _arithmetic(instruction: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, left, right: getattr(builder, instruction)(left, right, flags=("contract",))


def _comparison(sign: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, left, right: builder.fcmp_ordered(sign, left, right)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    define_binary(getattr(operator, _name), _arithmetic(_instruction))
    define_binary(getattr(operator, f"i{_name}"), _arithmetic(_instruction))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    define_binary(getattr(operator, _name), _comparison(_sign), gives_mask=True)
define_unary(operator.neg, lambda builder, value: builder.fneg(value))


def _row_pointer(context: Any, builder: Any, signature: Any, args: Any, count: int) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    row = context.cast(builder, args[1], signature.args[1], types.intp)
    start = builder.gep(array.data, [builder.mul(row, row.type(count))])
    return builder.bitcast(start, context.get_value_type(Lanes(signature.args[0].dtype, count)).as_pointer())


@intrinsic
def load(typing: Any, buffer: Any, row: Any) -> Any:
    """Row `row` of a buffer whose rows are blocks."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, args, BLOCK), align=4)

    return Lanes(buffer.dtype, BLOCK)(buffer, row), emit


@intrinsic
def store(typing: Any, buffer: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        block = as_lanes(context, builder, args[2], value, Lanes(buffer.dtype, BLOCK))
        builder.store(block, _row_pointer(context, builder, signature, args, BLOCK), align=4)

    return types.void(buffer, row, value), emit


def _loader(count: int) -> Any:
    @intrinsic
    def load_from(typing: Any, address: Any, like: Any) -> Any:
        lanes = Lanes(like.dtype, count)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(
                builder.inttoptr(args[0], context.get_value_type(lanes).as_pointer()), align=4
            )

        return lanes(types.intp, like), emit

    return load_from


load_at, load_part = _loader(BLOCK), _loader(PART)  # from a raw address, in the precision of `like`


@intrinsic
def store_at(typing: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], builder.inttoptr(args[0], args[1].type.as_pointer()), align=4)

    return types.void(types.intp, value), emit


@intrinsic
def spread(typing: Any, value: Any, like: Any) -> Any:
    """`value` in every lane, shaped as the Lanes `like` or as a block of the buffer `like`."""
    lanes = like if isinstance(like, Lanes) else Lanes(like.dtype, BLOCK)
    return lanes(value, like), lambda context, builder, _, args: as_lanes(
        context, builder, args[0], value, lanes
    )


def _sum_of_lanes(builder: Any, vector: Any) -> Any:
    while (half := vector.type.count // 2) >= 1:
        low, high = _shuffle(builder, vector, range(half)), _shuffle(builder, vector, range(half, 2 * half))
        vector = builder.fadd(low, high, flags=("contract",))
    return builder.extract_element(vector, ir.IntType(32)(0))


@intrinsic
def total(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.cast(builder, _sum_of_lanes(builder, args[0]), value.dtype, types.float64)

    return types.float64(value), emit


@intrinsic
def add_dot(typing: Any, sums: Any, row: Any, left: Any, right: Any) -> Any:
    """Add a dot product to `sums[row]`, one register of partial sums, which `finish_dot` totals later."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _row_pointer(context, builder, signature, args, WIDTH)
        partial = builder.load(pointer, align=4)
        for start in range(0, BLOCK, WIDTH):
            factors = (_shuffle(builder, side, range(start, start + WIDTH)) for side in args[2:])
            partial = builder.fadd(partial, builder.fmul(*factors, flags=("contract",)), flags=("contract",))
        builder.store(partial, pointer, align=4)

    return types.void(sums, row, left, right), emit


@intrinsic
def finish_dot(typing: Any, sums: Any, row: Any) -> Any:
    """The total of `sums[row]`, which is left at zero for its next use."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _row_pointer(context, builder, signature, args, WIDTH)
        partial = builder.load(pointer, align=4)
        builder.store(ir.Constant(partial.type, None), pointer, align=4)
        return context.cast(builder, _sum_of_lanes(builder, partial), sums.dtype, types.float64)

    return types.float64(sums, row), emit


def _caller(signature: Any) -> tuple[Any, Any]:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        prototype = ir.FunctionType(ir.VoidType(), [argument.type for argument in args[1:]])
        builder.call(builder.inttoptr(args[0], prototype.as_pointer()), args[1:])

    return signature, emit


@intrinsic
def activate(typing: Any, function: Any, values: Any, slopes: Any, count: Any, pitch: Any) -> Any:
    """Call a compiled activation by its address; see `activations.compile_activation`."""
    return _caller(types.void(*[types.intp] * 5))


@intrinsic
def call_loss(typing: Any, function: Any, terms: Any, parameter: Any, span: Any) -> Any:
    """Call a compiled loss by its address; see `loss_calls.compile_loss`."""
    return _caller(types.void(types.intp, types.intp, types.float64, types.float64))
