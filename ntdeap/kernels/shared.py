"""Passing a named tuple between compiled functions by its address.

numba passes a tuple as all its words, seven for each array. The hundreds that a helper would get cost time
at every call, and much of the time that compiling takes.
"""

from typing import Any

from numba import types
from numba.core import cgutils, imputils
from numba.core.typing.templates import AttributeTemplate
from numba.experimental.jitclass.base import imp_dtor
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model


class Shared(types.Type):
    """It has the fields of a named tuple of type `content`, which lives as long as it does."""

    def __init__(self, content: Any) -> None:
        self.content = content
        super().__init__(f"Shared({content})")

    def get_data_type(self) -> Any:
        return self.content


@register_model(Shared)
class _SharedModel(models.StructModel):
    def __init__(self, manager: Any, kind: Shared) -> None:
        members = [("owner", types.MemInfoPointer(types.voidptr)), ("at", types.voidptr)]
        super().__init__(manager, kind, members)

    def from_argument(self, builder: Any, value: Any) -> Any:
        """Nothing writes to the fields. Once LLVM is told so, it keeps them in registers."""
        value[1].add_attribute("noalias")
        return super().from_argument(builder, value)


@infer_getattr
class _Fields(AttributeTemplate):
    key = Shared

    def generic_resolve(self, kind: Shared, name: str) -> Any:
        return dict(zip(kind.content.fields, kind.content, strict=True)).get(name)


def _content_at(context: Any, builder: Any, content: Any, address: Any) -> Any:
    return builder.bitcast(address, context.get_value_type(content).as_pointer())


@lower_getattr_generic(Shared)
def _field(context: Any, builder: Any, kind: Shared, value: Any, name: str) -> Any:
    place = kind.content.fields.index(name)
    content = _content_at(context, builder, kind.content, builder.extract_value(value, 1))
    field = builder.load(cgutils.gep_inbounds(builder, content, 0, place))
    return imputils.impl_ret_borrowed(context, builder, kind.content[place], field)


@intrinsic
def shared(typing: Any, content: Any) -> Any:
    """A copy of a named tuple that is cheap to pass on. Only functions that may allocate can make one."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = context.get_constant(types.uintp, context.get_abi_sizeof(args[0].type))
        release = imp_dtor(context, builder.module, signature.return_type)
        owner = context.nrt.meminfo_alloc_dtor(builder, size, release)
        address = context.nrt.meminfo_data(builder, owner)
        context.nrt.incref(builder, content, args[0])
        builder.store(args[0], _content_at(context, builder, content, address))
        return cgutils.make_anonymous_struct(builder, [owner, address])

    return Shared(content)(content), emit
