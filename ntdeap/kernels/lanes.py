"""`Lanes`: a run of numbers that numba keeps in vector registers.

A kernel loads a block of rows as one value and does arithmetic on it. The result is vector code by
construction, and a unit's sum stays in registers while its children stream past.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import codegen, config
from numba.core.types import CPointer, float64, intp, void
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, lower_cast, models, register_model

# Those of the CPU that numba compiles for, which its settings may make another than this one.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
WIDTH = 16 if "+avx512f" in _FEATURES.split(",") else 8  # float32 in one register
BLOCK = 8 * WIDTH  # eight registers hide the latency of a multiply-add
FUSABLE = ("contract",)  # a multiply and an add may become one, but nothing may be reordered


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int = BLOCK, is_mask: bool = False) -> None:
        """A mask holds the outcomes of comparing numbers of this `dtype`."""
        self.dtype, self.count, self.is_mask = dtype, count, is_mask
        super().__init__(f"Lanes({dtype}, {count}, {is_mask})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(types.boolean if lanes.is_mask else lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def teach(function: Any, typing: Callable[..., Any], emit: Callable[..., Any], *pattern: Any) -> Any:
    """Have numba compile calls of `function` by `emit(builder, *values)`, which writes LLVM code.

    `typing(*types)` gives the call's signature, or None. Arguments are converted to that signature first,
    and must then match the `pattern` of types.
    """

    class Template(AbstractTemplate):
        key, prefer_literal = function, True

        def generic(self, args: Any, kws: Any) -> Any:
            return None if kws else typing(*args)

    @lower_builtin(function, *pattern)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = emit(builder, *values)
        return context.get_dummy_value() if signature.return_type == void else result

    infer_global(function, types.Function(Template))
    return function


def instruction(typing: Callable[..., Any]) -> Callable[[Any], Any]:
    """Decorates an `emit`, which kernels can then call without its `builder`; see `teach`."""
    return lambda emit: teach(emit, typing, emit, types.VarArg(types.Any))


def _shuffle(builder: Any, vector: Any, positions: Sequence[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(positions)), list(positions))
    return builder.shuffle_vector(vector, vector, mask)


@lower_cast(types.Number, Lanes)
@lower_cast(types.Boolean, Lanes)
def _number_as_lanes(context: Any, builder: Any, given: Any, lanes: Lanes, value: Any) -> Any:
    """A number fills all the lanes, in their precision: a literal must not widen float32."""
    scalar = context.cast(builder, value, given, lanes.dtype)
    single = ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined)
    return _shuffle(builder, builder.insert_element(single, scalar, ir.IntType(32)(0)), [0] * lanes.count)


@lower_cast(types.Integer, CPointer)
@lower_cast(types.Array, CPointer)
def _memory_as_pointer(context: Any, builder: Any, given: Any, pointer: Any, value: Any) -> Any:
    kind = context.get_value_type(pointer)
    if isinstance(given, types.Integer):
        return builder.inttoptr(value, kind)
    return builder.bitcast(context.make_array(given)(context, builder, value).data, kind)


def _item(memory: Any) -> Any:
    """An array is read a block at a time, and a pointer by what it points to."""
    return Lanes(memory.dtype) if isinstance(memory, types.Array) else memory.dtype


def _pointer_to(like: Any, count: Any) -> Any:
    return CPointer(Lanes(like.dtype, count.literal_value) if count.literal_value > 1 else like.dtype)


@instruction(lambda address, like, count: _pointer_to(like, count)(_pointer_to(like, count), like, count))
def items_at(builder: Any, pointer: Any, like: Any, count: Any) -> Any:
    """A pointer for `load` and `store`, whose items are `count` numbers of the dtype of `like`."""
    return pointer


@instruction(lambda memory, row: _item(memory)(CPointer(_item(memory)), intp))
def load(builder: Any, items: Any, row: Any) -> Any:
    return builder.load(builder.gep(items, [row]), align=4)


@instruction(lambda memory, row, value: void(CPointer(_item(memory)), intp, _item(memory)))
def store(builder: Any, items: Any, row: Any, value: Any) -> None:
    builder.store(value, builder.gep(items, [row]), align=4)


@instruction(lambda address, like: Lanes(like.dtype)(CPointer(Lanes(like.dtype)), like))
def load_at(builder: Any, block: Any, like: Any) -> Any:
    return builder.load(block, align=4)


@instruction(lambda address, value: void(CPointer(value), value))
def store_at(builder: Any, block: Any, value: Any) -> None:
    builder.store(value, block, align=4)


@instruction(lambda value, memory: _item(memory)(_item(memory), memory))
def spread(builder: Any, value: Any, memory: Any) -> Any:
    """`value` in every lane of what `load` gives for this `memory`."""
    return value


@instruction(lambda lanes: float64(lanes))
def total(builder: Any, vector: Any) -> Any:
    while half := vector.type.count // 2:
        low, high = _shuffle(builder, vector, range(half)), _shuffle(builder, vector, range(half, 2 * half))
        vector = builder.fadd(low, high, flags=FUSABLE)
    return builder.fpext(builder.extract_element(vector, ir.IntType(32)(0)), ir.DoubleType())


@instruction(lambda sums, row, left, right: void(CPointer(Lanes(sums.dtype, WIDTH)), intp, left, right))
def add_dot(builder: Any, sums: Any, row: Any, left: Any, right: Any) -> None:
    """Add a dot product to `sums[row]`, one register of partial sums, which `finish_dot` totals later."""
    partial = load(builder, sums, row)
    for start in range(0, BLOCK, WIDTH):
        factors = (_shuffle(builder, side, range(start, start + WIDTH)) for side in (left, right))
        partial = builder.fadd(partial, builder.fmul(*factors, flags=FUSABLE), flags=FUSABLE)
    store(builder, sums, row, partial)


@instruction(lambda sums, row: float64(CPointer(Lanes(sums.dtype, WIDTH)), intp))
def finish_dot(builder: Any, sums: Any, row: Any) -> Any:
    """The total of `sums[row]`, which is left at zero for its next use."""
    partial = load(builder, sums, row)
    store(builder, sums, row, ir.Constant(partial.type, None))
    return total(builder, partial)


def caller(signature: Any) -> Any:
    """`call(address, *arguments)`, for compiled functions of a `signature` that gives float64 or nothing."""
    result = ir.VoidType() if signature.return_type == void else ir.DoubleType()

    @instruction(lambda *given: signature.return_type(intp, *signature.args))
    def call(builder: Any, address: Any, *arguments: Any) -> Any:
        prototype = ir.FunctionType(result, [argument.type for argument in arguments])
        return builder.call(builder.inttoptr(address, prototype.as_pointer()), arguments)

    return call
