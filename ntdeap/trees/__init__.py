"""Nodes, the individual, the primitive set and the flat encoding."""

from ntdeap.trees.nodes import Input, Node, Output, Unit
from ntdeap.trees.primitives import NeuralPrimitiveSet
from ntdeap.trees.tree import NeuralTree, count_weights, fold, pi, rewrite, sigma

__all__ = [
    "Input",
    "NeuralPrimitiveSet",
    "NeuralTree",
    "Node",
    "Output",
    "Unit",
    "count_weights",
    "fold",
    "pi",
    "rewrite",
    "sigma",
]
