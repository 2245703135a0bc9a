"""Winograd's transforms along one axis, from the points at which the polynomials are evaluated.

A strided filter is a sum of phases: unstrided filters, each of every stride-th tap and input.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyfromroots
from numpy.typing import NDArray

import iree_graft.language as gl

# For each number of products. With these go their negatives, infinity and, for an even number, 0.
# The usual 1 and 2 lose more precision, and so would more points.
_POINTS = {3: (1.0,), 4: (1.0,), 5: (0.625, 1.5), 6: (0.625, 1.5)}


@dataclass(frozen=True)
class Axis:
    """How that many neighbouring outputs of a filter come from `size` products."""

    taps: int
    stride: int
    outputs: int

    @property
    def phases(self) -> list["_Phase"]:
        return [_Phase(len(range(i, self.taps, self.stride)), self.outputs) for i in range(min(self.stride, self.taps))]

    @property
    def size(self) -> int:
        return sum(phase.size for phase in self.phases)

    @property
    def inputs(self) -> int:
        return (self.outputs - 1) * self.stride + self.taps

    def weights(self) -> NDArray[Any]:
        """The matrix that takes a filter to its factors."""
        picks = np.eye(self.taps)
        return np.vstack([phase.weights() @ picks[i :: self.stride] for i, phase in enumerate(self.phases)])


def choices(taps: int, stride: int) -> list[Axis]:
    longest = gl.cdiv(taps, stride)
    counts = [1] if taps == 1 else range(2, max(_POINTS) - longest + 2) if longest > 1 else []
    return [Axis(taps, stride, outputs) for outputs in counts]


@dataclass(frozen=True)
class _Phase:
    taps: int
    outputs: int

    @property
    def size(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def has_zero(self) -> bool:
        return self.size % 2 == 0

    @property
    def points(self) -> list[float]:
        return [0.0] * self.has_zero + [sign * point for point in _POINTS[self.size] for sign in (1, -1)]

    def weights(self) -> NDArray[Any]:
        if self.taps == 1:
            return np.ones((self.size, 1))
        scales = [np.prod([point - other for other in self.points if other != point]) for point in self.points]
        finite = np.vander(self.points, self.taps, increasing=True) / np.array(scales)[:, None]
        return np.vstack([finite, np.eye(self.taps)[-1]])

    def polynomial(self, *left_out: float) -> list[float]:
        """The coefficients of the one whose roots are the other points."""
        return [round(float(c), 12) for c in polyfromroots([point for point in self.points if point not in left_out])]


def forward(axis: Axis, values: list[Any]) -> list[Any]:
    """The factors of the axis's inputs."""
    return [factor for i, phase in enumerate(axis.phases) for factor in _forward(phase, values[i :: axis.stride])]


def backward(axis: Axis, products: list[Any]) -> list[Any]:
    """The outputs, from the products."""
    outputs: list[Any] = []
    for phase in axis.phases:
        own, products = _backward(phase, products[: phase.size]), products[phase.size :]
        outputs = [a + b for a, b in zip(outputs, own, strict=True)] if len(outputs) else own
    return outputs


def _forward(phase: _Phase, values: list[Any]) -> list[Any]:
    if phase.taps == 1:
        return values
    factors = [_combine(phase.polynomial(0.0), values)] if phase.has_zero else []
    for point in _POINTS[phase.size]:  # a point and its negative share both halves of the sum
        shared = phase.polynomial(point, -point)
        halves = [_combine(shared, values), _combine(shared, values[1:])]
        factors = [*factors, _combine([point, 1], halves), _combine([-point, 1], halves)]
    return [*factors, _combine(phase.polynomial(), values)]


def _backward(phase: _Phase, products: list[Any]) -> list[Any]:
    if phase.taps == 1:
        return products
    paired = products[int(phase.has_zero) : -1]
    pairs = list(zip(paired[::2], paired[1::2], strict=True))
    halves = [[a + b for a, b in pairs], [a - b for a, b in pairs]]
    return [
        _combine(
            [phase.has_zero and i == 0, *[point**i for point in _POINTS[phase.size]], i == phase.outputs - 1],
            [products[0], *halves[i % 2], products[-1]],
        )
        for i in range(phase.outputs)
    ]


def _combine(coefficients: list[float], values: list[Any]) -> Any:
    """A weighted sum, with no multiplication by 0 or 1."""
    terms = [(float(c), value) for c, value in zip(coefficients, values, strict=False) if c]
    terms = [term for term in terms if term[0] == 1] + [term for term in terms if term[0] != 1]
    total = terms[0][1] if terms[0][0] == 1 else terms[0][1] * terms[0][0]
    for c, value in terms[1:]:
        total = total + value if c == 1 else total - value if c == -1 else gl.fma(value, c, total)
    return total
