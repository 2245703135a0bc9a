"""What depends on the order along an axis: top-k, sort, argmax and cumulative sums."""

from typing import Any

import iree_graft as gr
from graft_patterns import definitions
from iree_graft import boolean, i32


def _require_numbers(x: Any, rw: gr.Rewriter) -> None:
    rw.require(x.dtype is not boolean, "the elements are booleans")
    rw.require(0 not in x.shape, "the tensor is empty")


def _in_rows(x: Any) -> Any:
    """[A, N, B] as a matrix with a row for each line."""
    outer, length, inner = x.shape
    return x.transpose(0, 2, 1).reshape(outer * inner, length)


def _from_rows(rows: Any, like: Any) -> Any:
    return rows.reshape(like.shape[0], like.shape[2], rows.shape[1]).transpose(0, 2, 1)


@definitions.top_k.replace_with
def top_k(x: Any, largest: bool, K: Any, rw: gr.Rewriter, X: Any = i32) -> Any:
    from graft_patterns import top_k_kernels

    _require_numbers(x, rw)
    return tuple(_from_rows(rows, x) for rows in top_k_kernels.top_k(_in_rows(x), K, largest, X, rw.target))


@definitions.sort.replace_with
def sort(x: Any, descending: bool, N: Any, needed: tuple[bool, bool], rw: gr.Rewriter, X: Any = i32) -> Any:
    from graft_patterns import sort_kernels
    from graft_patterns.sort_keys import Order

    _require_numbers(x, rw)
    values, indices = sort_kernels.sort(_in_rows(x), N, Order(descending, indexed=needed[1]), X, rw.target)
    return _from_rows(values, x), _from_rows(indices, x) if needed[1] else None


@definitions.argmax.replace_with
def argmax(x: Any, largest: bool, A: Any, B: Any, X: Any, needed: tuple[bool, bool], rw: gr.Rewriter) -> Any:
    from graft_patterns.scan_kernels import Search, extreme
    from graft_patterns.walk_plan import as_lines

    _require_numbers(x, rw)
    shape, across = as_lines(x.shape)
    return tuple(
        found.reshape(A, B) for found in extreme(x.reshape(shape), Search(largest, across, needed[0]), X, rw.target)
    )


@definitions.cumsum.replace_with
def cumsum(x: Any, epilogue: gr.Epilogue, rw: gr.Rewriter) -> Any:
    from graft_patterns import scan_kernels
    from graft_patterns.walk_plan import as_lines

    _require_numbers(x, rw)
    shape, across = as_lines(x.shape)
    return scan_kernels.cumsum(x.reshape(shape), epilogue.reshape(shape), across, rw.target).reshape(x.shape)


RULES = (top_k, sort, argmax, cumsum)
