"""The built-in breeders, as entry points name them."""

from typing import TYPE_CHECKING

import ntdeap

if TYPE_CHECKING:  # listing the plugins should not load the kernels
    from ntdeap import Breeder, Toolbox


def networks(toolbox: "Toolbox") -> "Breeder":
    """Small networks, grown from linear models where the residuals point."""
    return ntdeap.breeders.Networks(toolbox)


def laws(toolbox: "Toolbox") -> "Breeder":
    """Exact laws: short sums of products of powers, with any of the activations."""
    return ntdeap.breeders.Laws(toolbox)


def papers(toolbox: "Toolbox") -> "Breeder":
    """The algorithms of 1994 and 1997."""
    return ntdeap.breeders.Papers(toolbox)


def by_value(toolbox: "Toolbox") -> "Breeder":
    """Any objective: random edits, and weights that are found by trials."""
    return ntdeap.breeders.ByValue(toolbox)


def controllers(toolbox: "Toolbox") -> "Breeder":
    """Policies for a simulation, on a small budget of evaluations."""
    return ntdeap.breeders.Controllers(toolbox)
