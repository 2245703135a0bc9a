"""For a replacement whose plan depends on run-time sizes: the least and greatest of some, and a loop over kernels."""

import functools
from collections.abc import Callable
from typing import Any

from iree_graft.ops._array import Array
from iree_graft.ops._extent import combine, extent, unknown


def _extreme(symbol: str, sizes: tuple[Any, ...]) -> Any:
    from iree_graft.language._math import maximum, minimum
    from iree_graft.language._values import Value

    if any(isinstance(size, Value) for size in sizes):
        return (minimum if symbol == "min" else maximum)(*sizes)
    return functools.reduce(functools.partial(combine, symbol), map(extent, sizes))


def min_size(*sizes: Any) -> Any:
    """It takes a kernel's sizes too, so that one function can plan for a kernel and for its caller."""
    return _extreme("min", sizes)


def max_size(*sizes: Any) -> Any:
    return _extreme("max", sizes)


def loop(start: Any, stop: Any, step: Callable[[Any, Array], Array], state: Array) -> Array:
    """`for i in range(start, stop): state = step(i, state)`, at run time if a bound is a run-time size."""
    start, stop = extent(start), extent(stop)
    if isinstance(start, int) and isinstance(stop, int):
        return functools.reduce(lambda before, number: step(number, before), range(start, stop), state)
    from iree.compiler import ir
    from iree.compiler.dialects import flow, scf, util

    from iree_graft import _fixes, _scope
    from iree_graft._build.builder import Builder
    from iree_graft._types import index
    from iree_graft._view.shapes import Source
    from iree_graft.language._values import cast

    def like_state(value: ir.Value) -> Array:
        return Array("input", (), value, state.shape, state.dtype)

    scope = _scope.current("ops.loop")
    scope.on_commit(lambda: _fixes.request(scope.module, _fixes.LOOPS))
    builder = Builder()
    first, last, one = (cast(builder.size(size), index).scalar for size in (start, stop, 1))
    initial = builder.value(state)
    # IREE may pack the state into one buffer with other tensors, and would lose its offset on the way into the loop.
    initial = util.OptimizationBarrierOp([initial.type], [initial]).result
    op = scf.ForOp(first, last, one, [flow.TensorTieShapeOp(initial, builder.dynamic(state.shape)).result])
    with ir.InsertionPoint(op.body):
        after = step(unknown(Source(op.induction_variable, None)), like_state(op.inner_iter_args[0]))
        value = Builder().value(after)
        if value.type != op.result.type:
            raise TypeError(f"a loop's step must keep its state's type, and turns {state} into {after}")
        scf.YieldOp([value])
    return like_state(op.result)
