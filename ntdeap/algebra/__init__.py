"""Formulas as symbols: the expression, its parser, sums of products, their normal form, and intervals."""
