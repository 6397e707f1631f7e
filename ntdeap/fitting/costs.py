"""What size costs, in nats: the one table that every choice between formulas takes its prices from.

The prices of a tree's structure are set in the kernel that adds them up, and named here for all other code.
"""

import math

import numpy as np

from ntdeap.core.loss import Floats
from ntdeap.kernels import evidence

NODE = evidence.NODE_COST
ACTIVATION = evidence.ACTIVATION_COST
FREE_EXPONENT = evidence.FREE_EXPONENT_COST  # besides its precision
NO_INTERCEPT = evidence.NO_INTERCEPT_COST
CHOICE = 0.8  # is paid of a nat of structure: the code has room for every tree, and a search tries few
SQUARED_T = 3.0  # the most that a gain earns for each unit of its t²; under normal noise it earns 2
READING = 0.003  # of the error: what a weight of an empirical formula must save to be worth reading
RIVAL = 3.0  # what a penalised linear model must win by
OPERATION = 0.5  # of a typed formula
UNIT_WEIGHT, ROUND_NUMBER = 3.0, 6.0  # most coefficients depend on the units, and are not round
IRRATIONAL = 2.0  # more, for a multiple of π or the like
FORECAST_WEIGHT = 2.0  # for a forecaster that is also judged on held-out rows
# A weight that is bred for free runs, whose errors stay alike for many rows; and its least price a row.
FREE_RUN_WEIGHT, FREE_RUN_WEIGHT_A_ROW = 10.0, 0.001

exponent = evidence.exponent_cost.py_func


def input_among(n_inputs: int) -> float:
    return NODE + math.log(n_inputs)


def constant(n_rows: int) -> float:
    """Schwarz's price, for a constant whose precision is not known."""
    return math.log(n_rows) / 2


def precision(sizes: Floats, variances: Floats) -> Floats:
    """The digits of constants that the rows fix so closely."""
    return 1 + np.log1p(sizes**2 / variances) / 2


def forecast_weight(n_rows: float) -> float:
    """In log RMS error, given the number of independent rows."""
    return FORECAST_WEIGHT / n_rows


def free_run_weight(n_rows: int) -> float:
    """In log mean squared error."""
    return 2 * max(FREE_RUN_WEIGHT / n_rows, FREE_RUN_WEIGHT_A_ROW)


def misfit(error: float, count: float, noise_power: float | None) -> float:
    """The negative log likelihood of `count` values with this mean loss, but for a constant."""
    return count * (math.log(error) / noise_power if noise_power else error)
