"""One breeder's population in a run, with the rows that it is bred on."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ntdeap.core.loss import Loss
from ntdeap.core.score import WORST
from ntdeap.engine.archive import Archive, Entry
from ntdeap.engine.sample import Sample
from ntdeap.trees import NeuralTree

RECENT = 1000  # generations that a decision may look back on


class Standing(NamedTuple):
    """What a run's hall of fame knows of the data, for breeders to go by."""

    leader: Entry | None = None  # the least risky tree
    n_rows: int = 1
    unexplained: float = 1.0  # the leader's share of the target's variance
    is_exact: bool = False
    noise: float = 0.0  # the leader's scaled error, if that is all noise
    loss: Loss | None = None  # that suits the noise, if the problem's does not

    @property
    def risk(self) -> float:
        return self.leader.risk if self.leader else WORST


@dataclass(eq=False)
class Lineage:
    """A run owns its lineages, and lends one to the operators for a generation: `Evaluator.serving`."""

    sample: Sample
    archive: Archive  # its best trees of each size since it last restarted
    breeder: str = ""  # its name in `toolbox.breeders`
    population: list[NeuralTree] = field(default_factory=list)
    epoch: int = 0  # counts its restarts and changes of sample
    n_restarts: int = 0
    risks: tuple[float, ...] = ()  # the best after each generation of this epoch: the first, and the recent
    work: float = 0.0  # of the turn in hand, beyond what its children stand for
    standing: Standing = field(default_factory=Standing)

    def copy(self) -> "Lineage":
        return replace(self, archive=self.archive.copy())

    def note(self, risk: float) -> None:
        self.risks = (*self.risks[:1], *self.risks[1:][-RECENT:], risk)

    def gain_over(self, span: int) -> float:
        """The share by which the risk fell in the last `span` generations; 1 in a younger epoch."""
        if len(self.risks) <= span:
            return 1.0
        before = self.risks[-1 - span]
        return 1 - self.risks[-1] / before if before > 0 else 0.0
