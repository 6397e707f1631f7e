"""Which breeder has the next turn: each gets work in step with what it lately gained for its work.

Work is counted and never timed, so a run repeats exactly.
"""

import math
from dataclasses import dataclass, field, replace

from ntdeap.operators.control import SMALL_GAIN

MEMORY = 0.5  # what is left of a gain after the breeder's next turn


@dataclass
class Account:
    """One breeder's record."""

    gain: float = 0.5  # of a recent turn, in the logarithm of the risk; a newcomer is expected to gain much
    work: float = 0.0  # of its last turn
    clock: float = 0.0  # its work so far, each part divided by its share at the time
    idle: float = 0.0  # its turns since it helped the run to a gain, each divided by its prospect


@dataclass
class Scheduler:
    accounts: dict[str, Account] = field(default_factory=dict)
    progress: float = 0.0  # gains that are too small to have counted yet

    def copy(self) -> "Scheduler":
        return Scheduler({name: replace(account) for name, account in self.accounts.items()}, self.progress)

    def join(self, name: str) -> None:
        """A newcomer is next, and is owed nothing for the time before it came."""
        clock = min((account.clock for account in self.accounts.values()), default=0.0)
        self.accounts.setdefault(name, Account(clock=clock))

    def turn(self, names: list[str], patience: float | None) -> str:
        """The one that is furthest behind. Those that have stalled wait for the others to stall too."""
        active = [name for name in names if self.accounts[name].idle < (patience or math.inf)]
        return min(active or names, key=lambda name: self.accounts[name].clock)

    def settle(self, name: str, work: float, gain: float, own_gain: float, prospect: float) -> None:
        """Book a turn. `gain` is the run's, and `own_gain` that of a breeder which is still catching up.

        Even one that gains nothing is expected to gain a little, times its `prospect`. A turn that takes
        several times another breeder's work counts as so many.
        """
        account, others = self.accounts[name], [a for key, a in self.accounts.items() if key != name]
        turns = work / min([work, *(other.work for other in others if other.work)])
        memory, account.work = MEMORY**turns, work
        account.gain = memory * account.gain + (1 - memory) * max(gain, own_gain) / turns
        usual_work = (work + sum(other.work or work for other in others)) / len(self.accounts)
        for other in others:  # one that had stalled does not save up turns
            other.clock = max(other.clock, account.clock)
        account.clock += work / (prospect * (account.gain * turns * usual_work / work + SMALL_GAIN))
        self.progress += gain
        if self.progress > SMALL_GAIN:
            self.progress = account.idle = 0.0
        elif account.gain <= SMALL_GAIN:
            account.idle += turns / prospect

    def idle(self, names: list[str]) -> float:
        return min(self.accounts[name].idle for name in names)
