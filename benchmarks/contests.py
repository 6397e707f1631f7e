"""How the benchmarks take their options, and how they sum up a table of errors."""

import argparse

import numpy as np
from peers import geometric_mean, markdown

SUMMARY = ["Geometric mean", "Median", "Wins", "Worst"]


def options(description, seeds=None):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=1, help="fits at a time; at most one for each core")
    if seeds:
        parser.add_argument("--seeds", type=int, default=seeds)
    return parser


def summary(ratios):
    """The cells under `SUMMARY` for a Series of ratios. One row can sway a mean, but not the next two."""
    wins, ties = (ratios < 1).sum(), (ratios == 1).sum()
    count = f"{wins} of {len(ratios)}" + f", {ties} tied" * bool(ties)
    return [
        geometric_mean(ratios),
        float(np.median(ratios)),
        count,
        f"{ratios.max():.3g} ({ratios.idxmax()})",
    ]


def against_peers(errors, ours="ntdeap"):
    """Our column of a DataFrame of errors ÷ each other column, and ÷ the least of those in each row."""
    rivals = errors.drop(columns=ours)
    rivals = rivals.assign(**{"the best in each row": rivals.min(axis=1)})
    rows = [[name, *summary(errors[ours] / rivals[name])] for name in rivals]
    return markdown([f"{ours} ÷", *SUMMARY], rows)
