"""The rows that a score is taken on, and the scores that were taken on them."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ntdeap.core.loss import Loss
from ntdeap.engine.dataset import Dataset, View
from ntdeap.errors import NtdeapError, require_count, require_number
from ntdeap.files.json_checks import FLAG, LIST, NULL, NUMBER, WHOLE, fields
from ntdeap.kernels.lanes import BLOCK

T = TypeVar("T")
_STATE = {"rows": WHOLE, "exact": FLAG, "loss": LIST + NULL, "outliers": LIST, "power": NUMBER + NULL}
REMEMBERED_BYTES = 16_000_000
ANSWER_BYTES = 400  # about what a score and its place in a dictionary take


class Sample:
    """The first rows of a data set, which are in random order. It never changes; a run makes another."""

    def __init__(
        self,
        dataset: Dataset,
        size: float = math.inf,
        exact: bool = False,
        loss: Loss | None = None,
        outliers: tuple[int, ...] = (),
        power: float | None = None,
    ) -> None:
        """The arguments after `size`, the number of distinct rows, are the fields of `View`."""
        n_blocks = math.ceil(min(size / BLOCK, dataset.n_blocks))
        self.view = View(n_blocks, exact or dataset.is_exact, loss, outliers, power)
        self.size = self.view.n_blocks * BLOCK  # with the last block's padding
        self.loss, self.n_rows = loss or dataset.loss, dataset.count_rows(self.view)
        self.count = self.n_rows * dataset.values_a_row  # of observations
        self.error_unit = dataset.unit_of(self.loss)
        self.exact_error = dataset.rounding(self.view) * self.error_unit
        self.key = repr(self.state()).encode()  # equal for equal samples, in any process
        self._known: dict[Hashable, dict[Hashable, Any]] = {}
        self._n_bytes = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_known": {}, "_n_bytes": 0}

    def state(self) -> dict[str, Any]:
        """The sample as JSON values."""
        _, exact, loss, outliers, power = self.view
        named = [loss.name, loss.parameter] if loss else None
        return {"rows": self.size, "exact": exact, "loss": named, "outliers": list(outliers), "power": power}

    @classmethod
    def from_state(cls, dataset: Dataset, state: Any, losses: Sequence[Loss | None] = ()) -> "Sample":
        """The sample of a `state`. Its loss must be among `losses`."""
        rows, exact, named, outliers, power = fields(state, _STATE).values()
        require_count("rows", rows, 1, 2**53)
        for row in outliers:
            require_count("an outlier's row", row, 0, dataset.most_search_rows - 1)
        if power is not None and not (dataset.target_signs and abs(power) <= 2):
            raise NtdeapError("a sample has a power that the target does not allow")
        loss = None
        if named:
            require_number("a loss's parameter", named[1])
            loss = replace({loss.name: loss for loss in losses if loss}[named[0]], parameter=float(named[1]))
        return cls(dataset, rows, exact, loss, tuple(sorted(set(outliers))), power)

    def recall(
        self,
        question: Hashable,
        flats: Sequence[Any],
        work_out: Callable[[Any], Sequence[T]],
        keys: Sequence[Hashable] | None = None,
    ) -> list[T]:
        """The answer to `question` for each tree. `work_out` gives those that are not remembered.

        Trees are remembered by their `keys`, or else by their bytes.
        """
        if self._n_bytes > REMEMBERED_BYTES:
            self._known, self._n_bytes = {}, 0
        known, names = self._known.setdefault(question, {}), keys or flats
        unseen = dict(zip(names, range(len(names)), strict=True))
        for name in unseen.keys() & known.keys():
            del unseen[name]
        if unseen:
            is_all = len(unseen) == len(names)
            answers = work_out(flats if is_all else [flats[place] for place in unseen.values()])
            known.update(zip(unseen, answers, strict=True))
            has_bytes = isinstance(names[0], bytes)
            self._n_bytes += ANSWER_BYTES * len(unseen) + (sum(map(len, unseen)) if has_bytes else 0)  # type: ignore[arg-type]
            if is_all:
                return list(answers)
        return list(map(known.__getitem__, names))
