"""The activations that laws are made of. Each is exact, and may be undefined."""

from ntdeap.trees.nodes import remember_activation

LAW_ACTIVATIONS = ("exponential", "logarithm", "sine", "cosine", "tanh", "arcsine", "relu")
EXP, LOG, SIN, COS, TANH, ASIN, RELU = map(remember_activation, LAW_ACTIVATIONS)
GAUSS, THRESHOLD = map(remember_activation, ("gaussian", "threshold"))
ATAN, ASINH = map(remember_activation, ("arctangent", "asinh"))
