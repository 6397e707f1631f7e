"""What all nodes share: they are immutable values, because DEAP's clones share their nodes."""

import math
from typing import Any, Self

from ntdeap.errors import NtdeapError


def require_finite(*numbers: float) -> None:
    if not all(map(math.isfinite, numbers)):
        raise NtdeapError(f"a node's numbers must be finite, not {numbers}")


class Value:
    """Equality, hashing, copying and pickling, all by the constructor's arguments."""

    __slots__ = ()
    fields: tuple[str, ...]
    record: bytes

    def arguments(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in self.fields}

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed."""
        return type(self)(**self.arguments() | changes)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), tuple(self.arguments().values())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Value) or self.record != other.record:
            return False
        return self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash(self.__reduce__())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.arguments().items())})"
