"""Grids of problems, methods and seeds: the papers' experiments, and a researcher's own."""

from ntdeap.studies.backpropagation import Backpropagation
from ntdeap.studies.loading import load_study
from ntdeap.studies.methods import Evolution, Outcome
from ntdeap.studies.runner import run_study
from ntdeap.studies.stroganoff import Stroganoff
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
