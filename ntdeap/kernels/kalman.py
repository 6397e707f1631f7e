"""Integration of a path's deviations from a reference, corrected at each measurement: Kalman's recursions.

Step k leads to time k. Over it `deviation = carry @ deviation + spread @ push`, where a push is what the
rates add beyond the reference's own change. Arrays have the time first, and then the variable.
"""

import math
from typing import Any

import numpy as np

from ntdeap.kernels.jit import inline, kernel

SERIES_TERMS, SERIES_REACH = 5, 0.25  # of the exponential's series, and the norm up to which they will do
MOST_HALVINGS = 60


@inline
def _multiply(left: Any, right: Any, out: Any) -> None:
    for i in range(len(out)):
        for j in range(len(out)):
            total = 0.0
            for m in range(len(out)):
                total += left[i, m] * right[m, j]
            out[i, j] = total


@kernel
def transitions(slopes: Any, steps: Any) -> tuple[Any, Any]:
    """Each step's carry exp(A) and spread (exp(A) - 1)/A, for A = step × slopes. No stiffness upsets them.

    A step of 0 begins a run, so nothing is carried over it.
    """
    carries, spreads, size = np.zeros(slopes.shape), np.zeros(slopes.shape), slopes.shape[1]
    small, product = np.empty((size, size)), np.empty((size, size))
    for k in range(len(steps)):
        carry, spread, squared = carries[k], spreads[k], 0.0
        for i in range(size):
            for j in range(size):
                small[i, j] = steps[k] * (slopes[k, i, j] + slopes[k - 1, i, j]) / 2
        for i in range(size):
            for j in range(size):
                squared += abs(small[i, j] * small[j, i])  # whatever the variables' units
        halvings = 0
        while squared > SERIES_REACH**2 * 4.0**halvings and halvings < MOST_HALVINGS:
            halvings += 1
        for order in range(SERIES_TERMS + 1, 0, -1):
            _multiply(small, spread, product)
            target, share = spread if order > 1 else carry, 0.5**halvings / order
            for i in range(size):
                for j in range(size):
                    target[i, j] = ((i == j) + product[i, j] * share) * (order > 1 or steps[k] > 0)
        for _ in range(halvings):
            _multiply(carry, spread, product)
            _multiply(carry, carry, small)
            for i in range(size):
                for j in range(size):
                    spread[i, j], carry[i, j] = (spread[i, j] + product[i, j]) / 2, small[i, j]
    return carries, spreads


@kernel
def filter_gains(carries: Any, spreads: Any, pushes: Any, noise: Any) -> tuple[Any, Any, Any]:
    """Given the variances of the `pushes` and of the measurements, which are infinite where there is none.

    Returns the covariance on arriving at each time, and each measurement's gain and precision.
    """
    size = carries.shape[1]
    arrivals, gains, precisions = np.empty(carries.shape), np.zeros(carries.shape), np.zeros(noise.shape)
    covariance, product = np.zeros((size, size)), np.empty((size, size))
    for k in range(len(carries)):
        _multiply(carries[k], covariance, product)
        for i in range(size):
            for j in range(i + 1):
                total = 0.0
                for m in range(size):
                    pushed = spreads[k, i, m] * pushes[k, m] * spreads[k, j, m]
                    total += product[i, m] * carries[k, j, m] + pushed
                covariance[i, j] = covariance[j, i] = arrivals[k, i, j] = arrivals[k, j, i] = total
        for m in range(size):
            if noise[k, m] < math.inf:
                variance = max(covariance[m, m], 0.0) + noise[k, m]
                precisions[k, m] = 1 / variance
                for i in range(size):
                    gains[k, m, i] = covariance[i, m] / variance
                for i in range(size):
                    for j in range(size):
                        covariance[i, j] -= gains[k, m, i] * gains[k, m, j] * variance
                for i in range(size):  # the same again, without the cancellation
                    covariance[i, m] = covariance[m, i] = gains[k, m, i] * noise[k, m]
    return arrivals, gains, precisions


@kernel
def integrate(
    carries: Any, spreads: Any, gains: Any, precisions: Any, pushes: Any, misses: Any
) -> tuple[Any, Any]:
    """Each measurement's standardised surprise, for many columns of `pushes` at once.

    The `misses` are what the measurements have beyond the reference, and belong to the first column.
    That column's deviation on arriving at each time is returned too.
    """
    n_times, size, width = pushes.shape
    surprises, deviation, moved = np.zeros(pushes.shape), np.zeros((size, width)), np.zeros((size, width))
    arrivals = np.empty((n_times, size))
    for k in range(n_times):
        for i in range(size):
            for m in range(size):
                carry, spread, kept = carries[k, i, m], spreads[k, i, m], m > 0
                for c in range(width):
                    earlier = moved[i, c] if kept else 0.0
                    moved[i, c] = earlier + carry * deviation[m, c] + spread * pushes[k, m, c]
            arrivals[k, i] = moved[i, 0]
        deviation, moved = moved, deviation
        for m in range(size):
            if precisions[k, m] > 0:
                root = math.sqrt(precisions[k, m])
                for c in range(width):
                    surprises[k, m, c] = -deviation[m, c] * root
                surprises[k, m, 0] += misses[k, m] * root
                for i in range(size):
                    gain = gains[k, m, i] / root
                    for c in range(width):
                        deviation[i, c] += gain * surprises[k, m, c]
    return surprises, arrivals


@kernel
def smooth(carries: Any, spreads: Any, gains: Any, precisions: Any, surprises: Any) -> tuple[Any, Any]:
    """The backward pass, given one column's surprises.

    Returns how much the later measurements pull on each arrival; and the evidence on each variance, with
    shape (push or measurement, found or expected, time, variable). The likelihood's slope is half the
    difference of those two.
    """
    n_times, size = surprises.shape
    pulls, evidence = np.empty((n_times, size)), np.zeros((2, 2, n_times, size))
    pull, along = np.zeros(size), np.empty(size)
    weight, product = np.zeros((size, size)), np.empty((size, size))
    for k in range(n_times - 1, -1, -1):
        for m in range(size - 1, -1, -1):
            found, expected = surprises[k, m] * math.sqrt(precisions[k, m]), precisions[k, m]
            for i in range(size):
                along[i] = 0.0
                for j in range(size):
                    along[i] += weight[i, j] * gains[k, m, j]
                found -= gains[k, m, i] * pull[i]
                expected += gains[k, m, i] * along[i]
            for i in range(size):
                weight[i, m] -= along[i]
                weight[m, i] -= along[i]
            pull[m] += found
            weight[m, m] += expected
            evidence[1, 0, k, m], evidence[1, 1, k, m] = found * found, expected
        _multiply(weight, spreads[k], product)
        for m in range(size):
            pulls[k, m], found = pull[m], 0.0
            for i in range(size):
                found += spreads[k, i, m] * pull[i]
                evidence[0, 1, k, m] += spreads[k, i, m] * product[i, m]
            evidence[0, 0, k, m] = found * found
        _multiply(weight, carries[k], product)
        _multiply(carries[k].T, product, weight)
        for m in range(size):
            pull[m] = 0.0
            for i in range(size):
                pull[m] += carries[k, i, m] * pulls[k, i]
    return pulls, evidence
