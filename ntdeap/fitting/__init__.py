"""Fitting constants outside the kernels, and the prices that a description length charges."""
