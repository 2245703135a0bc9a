"""Whether two results agree, and if not, where."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iree_graft._report import count

# Relative to the largest expected value. Other types must be equal.
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 4e-3, "bfloat16": 3e-2}
TOLERANCES |= {"complex128": TOLERANCES["float64"], "complex64": TOLERANCES["float32"]}
_IN_A_MODEL = 1e-4  # at the least, since rounding builds up from layer to layer

_POISON = 0x7FF7  # repeated, it is a NaN in every float type


def poison(itemsize: int) -> int:
    """The bits of an element that nothing has written."""
    return int.from_bytes((_POISON.to_bytes(2, "little") * 4)[:itemsize], "little")


def is_poison(array: NDArray[Any]) -> NDArray[np.bool_]:
    size = min(array.itemsize, 8)
    return (array.real if array.itemsize > 8 else array).view(f"u{size}") == poison(size)


@dataclass(frozen=True)
class Agreement:
    error: float = 0.0  # the largest among finite values, relative to the largest expected one
    problem: str | None = None


def compare(
    actual: NDArray[Any], expected: NDArray[Any], tolerance: float | None = None, slack: float = 0.0
) -> Agreement:
    """`slack` is an absolute error that is allowed on top of the tolerance."""
    if actual.shape != expected.shape:
        return Agreement(np.inf, f"has the shape {list(actual.shape)}, not {list(expected.shape)}")
    error, allowed = 0.0, ""
    if actual.dtype.name in TOLERANCES:
        wide = np.complex128 if actual.dtype.kind == "c" else np.float64
        with np.errstate(all="ignore"):
            # Rounded first, so that what the type cannot hold is expected to be infinite.
            got, wanted = actual.astype(wide), expected.astype(actual.dtype).astype(wide)
            distance, finite = np.abs(got - wanted), np.isfinite(wanted)
        scale = float(np.abs(wanted[finite]).max(initial=0))
        bound = (TOLERANCES[actual.dtype.name] if tolerance is None else tolerance) * scale + slack
        bound += _smallest_normal(actual.dtype)  # devices flush smaller numbers to zero
        wrong = np.where(finite, ~(distance <= bound), (got != wanted) & ~(np.isnan(got) & np.isnan(wanted)))
        error = float(distance[np.isfinite(distance)].max(initial=0)) / (scale or 1)
        allowed = f" (±{bound:.2g})"
    else:
        wrong = actual != expected.astype(actual.dtype)
    if not wrong.any():
        return Agreement(error)
    unwritten = wrong & is_poison(actual)
    shown = unwritten if unwritten.any() else wrong
    first = tuple(int(at) for at in np.unravel_index(np.argmax(shown), shown.shape))
    share = f"{np.count_nonzero(shown)} of {count(shown.size, 'element')}"
    if unwritten.any():
        return Agreement(error, f"has {share} never written, or read from out of bounds; the first is {list(first)}")
    found, want = (f"{array[first].item():.8g}" for array in (actual, expected))
    return Agreement(error, f"has {share} wrong; {list(first)} is {found}, not {want}{allowed}")


def _smallest_normal(dtype: np.dtype[Any]) -> float:
    return float(np.finfo(np.float32 if dtype.name == "bfloat16" else dtype).smallest_normal)


def compare_models(
    actual: Sequence[NDArray[Any]], expected: Sequence[NDArray[Any]], tolerance: float | None
) -> Agreement:
    """The results of a whole model, with and without rules."""
    if (types := [str(array.dtype) for array in actual]) != (wanted := [str(array.dtype) for array in expected]):
        return Agreement(np.inf, f"the results are ({', '.join(types)}), not ({', '.join(wanted)})")
    return joined(
        [
            compare(got, want, max(TOLERANCES.get(got.dtype.name, 0), _IN_A_MODEL) if tolerance is None else tolerance)
            for got, want in zip(actual, expected, strict=True)
        ]
    )


def joined(results: Sequence[Agreement]) -> Agreement:
    problems = (f"result {position} {result.problem}" for position, result in enumerate(results) if result.problem)
    return Agreement(max((result.error for result in results), default=0.0), next(problems, None))
