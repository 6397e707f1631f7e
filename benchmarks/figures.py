"""A figure of the scorecard: how its cases are summed up, its noise, and whether it got worse."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from peers import geometric_mean

STANDARD_ERRORS, N_RESAMPLES = 1.5, 1000
LEAST_RATIO, MOST_RATIO = 1e-6, 1e3  # so that one solved or wild case does not swamp the others


class Figure(NamedTuple):
    """`summary` of the `key` of those cases that have one. Its noise is at least `least_share` of it."""

    label: str
    key: str
    summary: Callable
    higher_is_better: bool = False
    least_share: float = 0.0

    def values(self, records):
        found = {name: float(record[self.key]) for name, record in records.items() if self.key in record}
        if self.key.endswith("ratio"):
            found = {name: max(v, LEAST_RATIO) if v < MOST_RATIO else MOST_RATIO for name, v in found.items()}
        return {name: float(f"{value:.4g}") for name, value in found.items()}

    def noise(self, new, old=None):
        """By the bootstrap over cases. With `old` it is of the change, in which their differences cancel."""
        draws = np.random.default_rng(0).integers(len(new), size=(N_RESAMPLES, len(new)))
        changes = [self.summary(new[k]) - (0 if old is None else self.summary(old[k])) for k in draws]
        least = 1 if self.summary is np.sum else self.least_share * abs(self.summary(new))
        return max(STANDARD_ERRORS * np.std(changes), least)

    def compare(self, values, stored):
        """Its text, and whether it is worse. Beside a stored figure, only the cases of both count."""
        if not values:
            was = f" (was {self.summary(list(stored.values())):.3g})" if stored else ""
            return f"{self.label} not measured{was}", False
        shared = [name for name in values if name in stored]
        new = np.array([values[name] for name in shared or values])
        old = np.array([stored[name] for name in shared]) if shared else None
        figure, noise = self.summary(new), self.noise(new, old)
        text = f"{self.label} {figure:.3g}" + f"/{len(new)}" * (self.summary is np.sum) + f" ±{noise:.2g}"
        if not shared:
            return text, False
        is_worse = (self.summary(old) - figure) * (1 if self.higher_is_better else -1) > noise
        text += f" (was {self.summary(old):.3g})" + " WORSE" * bool(is_worse)
        doubled = [name for name in shared if values[name] > 2 * stored[name]]
        if (
            doubled and self.summary is geometric_mean
        ):  # a few such cases widen the noise enough to hide in it
            text += f" [doubled: {'; '.join(doubled)}]"
        return text, is_worse


def count(label, key="found", higher_is_better=True):
    return Figure(label, key, np.sum, higher_is_better)


def ratio(label, key="ratio"):
    return Figure(label, key, geometric_mean, least_share=0.01)


def worst(label="worst", key="ratio"):
    return Figure(label, key, np.max, least_share=0.05)


def median(label, key, higher_is_better=False):
    return Figure(label, key, np.median, higher_is_better, 0.1)
