"""Nodes, the individual, the primitive set and the flat encoding."""

from ntdeap.trees.build import pi, sigma
from ntdeap.trees.nodes import Input, Node, Unit
from ntdeap.trees.output import Output
from ntdeap.trees.primitives import NeuralPrimitiveSet
from ntdeap.trees.tree import NeuralTree, count_weights, fold, rewrite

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
