"""A tree, a front member or a model as text and code. Only `ntdeap.to_sympy` imports sympy."""

from ntdeap.export.c import to_c
from ntdeap.export.diagram import to_dot
from ntdeap.export.latex import to_latex
from ntdeap.export.python import to_python
from ntdeap.export.text import formula

__all__ = ["formula", "to_c", "to_dot", "to_latex", "to_python"]
