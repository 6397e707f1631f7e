"""The covariance of constants of which some have a value for each experiment."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ntdeap.algebra.expression import evaluate
from ntdeap.core.loss import Floats
from ntdeap.fitting.levels import Codes, eliminated
from ntdeap.uncertainty.covariance import Linearisation, inverse_roots, lengths_of


def typical(table: Floats) -> Floats:
    """The constants of a new level."""
    return np.median(table, axis=0)


@dataclass(kw_only=True)
class LevelLinearisation(Linearisation):
    """`constants`, `root` and `undetermined` have an entry for each level, as `Groups` describes."""

    codes: Codes
    own: list[int]

    def factorise(self) -> None:
        (n_levels, count), own, codes = self.constants.shape, self.own, self.codes
        shared = [k for k in range(count) if k not in own]
        slopes = evaluate(self.losses.terms, self.losses.X, self.constants[codes].T[None], range(count))[1][0]
        self._slopes = slopes = slopes * np.sqrt(self.information.T)
        triangles, rest = eliminated(slopes[own + shared], len(own), codes)
        lengths = np.sqrt([np.bincount(codes, column**2) for column in slopes[own]]).T
        own_roots, own_idle = inverse_roots(triangles[..., : len(own)], lengths)
        triangle: Any = np.linalg.qr(np.vstack([rest.T, np.zeros((len(shared),) * 2)]), mode="r")
        sizes = lengths_of(slopes[shared].T)
        root, idle = inverse_roots(triangle, sizes)
        follow = -triangles[..., len(own) :].transpose(0, 2, 1) @ triangles[..., : len(own)]
        follow = follow @ own_roots.transpose(0, 2, 1) @ own_roots  # how own constants move with shared ones
        self.root, self.undetermined = np.zeros((n_levels, count, count)), np.zeros((n_levels, count), bool)
        self.root[:, : len(shared), shared], self.root[:, : len(shared), own] = root, root @ follow
        self.root[:, len(shared) :, own] = own_roots
        drift = lengths_of(idle / np.where(sizes > 0, sizes, 1) @ follow) * lengths
        self.undetermined[:, shared] = lengths_of(idle) > 1e-4
        self.undetermined[:, own] = lengths_of(own_idle) + drift > 1e-4
        self.rank = int(root.any(axis=1).sum() + own_roots.any(axis=2).sum())

    def covariance_root(self) -> Floats:
        return self.root * np.sqrt(self.dispersion[0])

    def leverages(self) -> Floats:
        return (np.einsum("rsc,cr->rs", self.root[self.codes], self._slopes) ** 2).sum(axis=1, keepdims=True)

    def with_new_level(self, roots: Floats, errors: Floats) -> tuple[Floats, Floats]:
        """The roots and errors with a last entry, in which the own constants scatter as the levels do."""
        own, first = self.own, len(self.constants[0]) - len(self.own)
        known = ~self.undetermined[:, own].any(axis=1)
        apart = (self.constants - typical(self.constants))[known if known.sum() > 1 else slice(None)][:, own]
        freedom = max(len(apart) - 1, 1)  # few levels show their scatter only roughly
        apart *= (
            np.sqrt((1 + 1 / len(apart)) / freedom) * special.stdtrit(freedom, 0.975) / special.ndtri(0.975)
        )
        root = np.median(roots, axis=0)
        root[first:, own] = np.linalg.qr(np.vstack([apart, np.zeros((len(own),) * 2)]), mode="r")
        error = errors[0].copy()
        error[own] = np.where(known.any(), lengths_of(root)[own], np.inf)
        return np.vstack([roots, [root]]), np.vstack([errors, error])
