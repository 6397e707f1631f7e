"""The best few columns for a least-squares fit, by a beam search."""

import numpy as np

from ntdeap.core.loss import Floats

WIDTH = 24
INDEPENDENT = 1e-13  # the least share of a column's square that those already chosen must leave


def best_subsets(columns: Floats, target: Floats, prices: Floats, count: float, most: int) -> list[list[int]]:
    """Subsets of up to `most` columns, best first by their prices plus their misfit, in nats.

    The misfit is that of `count` values with normal noise of unknown size.
    """
    columns = columns / (np.linalg.norm(columns, axis=0) + 1e-300)
    products, total = columns.T @ columns, target @ target + 1e-300
    # Each member of the beam has its rows of the Cholesky factor, and what they leave of the rest.
    factors, pulls = np.empty((1, 0, len(prices))), (target @ columns)[None]
    squares, left, paid = products.diagonal()[None], np.array([total]), np.zeros(1)
    beam: list[tuple[int, ...]] = [()]
    found = [(count / 2 * float(np.log(total)), beam[0])]
    for _ in range(most):
        after = np.maximum(left[:, None] - pulls**2 / np.maximum(squares, INDEPENDENT), INDEPENDENT * total)
        scores = np.where(squares > INDEPENDENT, count / 2 * np.log(after) + paid[:, None] + prices, np.inf)
        best: dict[tuple[int, ...], tuple[int, int]] = {}
        for place in np.argsort(scores, axis=None)[: 3 * WIDTH].tolist():
            member, column = divmod(place, len(prices))
            if len(best) < WIDTH and scores[member, column] < np.inf:
                best.setdefault(tuple(sorted([*beam[member], column])), (member, column))
        if not best:
            break
        beam, (members, added) = list(best), np.array(list(best.values())).T
        found += zip(scores[members, added].tolist(), beam, strict=True)
        roots = np.sqrt(squares[members, added])[:, None]
        explained = np.einsum("bk,bkc->bc", factors[members, :, added], factors[members])
        row = (products[added] - explained) / roots
        pulls = pulls[members] - row * pulls[members, added][:, None] / roots
        squares, factors = squares[members] - row**2, np.concatenate([factors[members], row[:, None]], axis=1)
        squares[np.arange(len(beam)), added] = 0
        left, paid = after[members, added], paid[members] + prices[added]
    return [list(subset) for _, subset in sorted(found)]
