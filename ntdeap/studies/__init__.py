"""Grids of problems, methods and seeds: the papers' experiments, and a researcher's own."""

from ntdeap.studies.methods import Evolution, Outcome
from ntdeap.studies.rivals import Backpropagation, Stroganoff
from ntdeap.studies.runner import load_study, run_study
from ntdeap.studies.study import Data, Study

__all__ = [
    "Backpropagation",
    "Data",
    "Evolution",
    "Outcome",
    "Stroganoff",
    "Study",
    "load_study",
    "run_study",
]
