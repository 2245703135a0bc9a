"""Judges a rule's results by its pattern's, computed by NumPy in float64."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iree_graft._verify.compare import TOLERANCES, Agreement, compare, joined

Reference = Callable[[Mapping[str, Any], bool], Sequence[NDArray[Any]]]  # the arguments, and whether to be precise

_MARGIN = 4


def judge(
    actual: Sequence[NDArray[Any]], reference: Reference, arguments: Mapping[str, Any], tolerance: float | None
) -> Agreement:
    """Beyond the tolerance, a result may be off by a few times as much as rounding could explain.

    That is the error of the pattern as written, or the change when its inputs move by one rounding each.
    """
    precise = reference(arguments, True)
    first = joined([compare(*pair, tolerance) for pair in zip(actual, precise, strict=True)])
    if not first.problem:
        return first
    plain = reference(arguments, False)
    moved = [reference(_moved(arguments, seed), True) for seed in range(3)]
    results = []
    for position, (got, wanted, own) in enumerate(zip(actual, precise, plain, strict=True)):
        slack = 0.0
        with np.errstate(all="ignore"):
            if got.dtype.name in TOLERANCES:
                others = [own.astype(np.float64), *(results[position] for results in moved)]
                distances = [np.abs(other - wanted) for other in others]
                slack = _MARGIN * max(float(part[np.isfinite(part)].max(initial=0)) for part in distances)
                undecided = np.isfinite(wanted) != np.isfinite(others[0])  # the pattern itself overflows
            else:
                undecided = own != wanted
            if got.shape == wanted.shape:
                wanted = np.where(undecided, got.astype(wanted.dtype), wanted)
        results.append(compare(got, wanted, tolerance, slack))
    return joined(results)


def _moved(arguments: Mapping[str, NDArray[Any]], seed: int) -> dict[str, NDArray[Any]]:
    """Each float as it is, or its neighbour on either side."""
    generator, moved = np.random.default_rng(seed), dict(arguments)
    for name, value in arguments.items():
        if value.dtype.name in TOLERANCES:
            bits = value.view(f"i{value.itemsize}")
            steps = generator.integers(-1, 2, value.shape, bits.dtype) * (np.isfinite(value) & (value != 0))
            moved[name] = np.asarray(bits + steps).view(value.dtype)
    return moved
