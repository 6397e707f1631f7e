"""Operators in DEAP's calling convention, one family a file.

They edit individuals in place and return them in a tuple. Those that need data take the `evaluator` of a
toolbox, and those that need chance take `rng`, which defaults to the `random` module as DEAP's own do.
"""
