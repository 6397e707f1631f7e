"""Operators in DEAP's calling convention, one family a file."""
