"""The algebra's rewrites, under the names that the laws import."""

from ntdeap.algebra.domain import base_of
from ntdeap.algebra.fractions import cancel_fractions
from ntdeap.algebra.idioms import settle_logarithms, settle_phases, settle_signs
from ntdeap.algebra.normal import in_raw_scale as in_raw_units

__all__ = [
    "base_of",
    "cancel_fractions",
    "in_raw_units",
    "settle_logarithms",
    "settle_phases",
    "settle_signs",
]
