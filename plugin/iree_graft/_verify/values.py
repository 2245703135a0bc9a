"""Values that break kernels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from iree_graft._types import DType

KINDS = {
    "normal": "normal values",
    "ties": "small whole numbers",
    "large": "large values",
    "shifted": "values far from zero",
    "nan": "a NaN",
    "infinity": "infinities",
    "masked": "rows that start with -inf or False",
}


def make(kind: str, shape: list[int], dtype: DType, generator: np.random.Generator, is_chosen: bool) -> NDArray[Any]:
    """Most kinds change only the one tensor that `is_chosen`, so that most results still tell something."""
    values: NDArray[Any]
    if dtype.kind == "bool":
        values = np.asarray(generator.random(shape) < 0.7)
    elif not dtype.is_float:
        limits = np.iinfo(dtype.numpy)
        low, high = (limits.min, limits.max) if kind == "large" else (max(limits.min, -9), 9)
        return np.asarray(generator.integers(low, high, shape, dtype.numpy, endpoint=True))
    else:
        values = np.asarray(generator.standard_normal(shape))
        if kind == "ties":
            values = np.asarray(np.rint(values))
        elif kind == "large":
            values *= generator.choice([100, 10_000]) if is_chosen and dtype.name != "f16" else 10
        elif kind == "shifted" and is_chosen:
            values += generator.choice([-1, 1]) * (1000 if dtype.bits > 16 else 30)
    if values.size and (is_chosen or not dtype.is_float):
        rows = values.reshape(-1, shape[-1] if shape else 1)
        if kind == "masked":
            lowest = -np.inf if dtype.is_float else False
            rows[generator.integers(len(rows)), :-1] = lowest
            rows[generator.integers(len(rows)), : generator.integers(rows.shape[1]) + 1] = lowest
            if len(rows) > 2:
                rows[generator.integers(len(rows))] = lowest
        elif dtype.is_float:
            for special in {"nan": [np.nan], "infinity": [np.inf, -np.inf]}.get(kind, []):
                rows.flat[generator.choice([0, -1, int(generator.integers(rows.size))])] = special
    return values.astype(dtype.numpy)
