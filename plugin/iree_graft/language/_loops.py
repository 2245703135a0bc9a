"""What a kernel's `for` can run over at run time: `range`, `gl.parallel` and `gl.grid`."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from iree.compiler import ir

from iree_graft import _walk
from iree_graft._dims import cdiv
from iree_graft._types import index
from iree_graft.language import _context, _control, _gpu
from iree_graft.language._context import Mistake, NotVectorizable
from iree_graft.language._control import Variables
from iree_graft.language._math import maximum, minimum, where
from iree_graft.language._state import Snapshot
from iree_graft.language._values import Value, cast, create, is_natural
from iree_graft.language._vectors import iota

Body = Callable[[Any], None]

_VULKAN_ROW = 65535  # every device launches this many workgroups along an axis
_CPU_WORKGROUPS = 256  # enough to keep a large machine level
_CPU_GRAIN = 8192  # iterations without a loop in them that are worth waking a core for


class RunTimeLoop:
    def run(self, body: Body, variables: Variables) -> None:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        raise Mistake("this loop runs at run time, so only a `for` statement of a kernel can use it")


def _integer(what: str, value: Any) -> Any:
    if isinstance(value, Value) and not value.dtype.is_float:
        if value.width is not None:
            value.scalar  # noqa: B018 (it raises the right error)
        return cast(value, index)
    if isinstance(value, Value) or not hasattr(value, "__index__"):
        raise Mistake(f"{what} takes integers, not {value!r}")
    return int(value)


class Range(RunTimeLoop):
    """`range`. Anywhere but in a `for` statement, one with compile-time bounds is Python's."""

    def __init__(self, *bounds: Any) -> None:
        whole = slice(*(_integer("range", bound) for bound in bounds))
        self._start = 0 if whole.start is None else whole.start
        self._stop = whole.stop
        self._step = 1 if whole.step is None else whole.step
        if isinstance(self._step, int) and not self._step:
            raise Mistake("a range's step cannot be 0")

    def run(self, body: Body, variables: Variables) -> None:
        start, stop, step = self._start, self._stop, self._step
        if isinstance(step, int) and step > 0:
            _control.for_range(start, stop, step, body, variables)
        else:  # scf.for counts upward only. A run-time step of 0 runs no iteration.
            count = cdiv(maximum(where(step < 0, start - stop, stop - start), 0), abs(step))
            _control.for_range(0, count, 1, lambda i: body(start + i * step), variables)


def _split(position: Any, extents: list[Any]) -> list[Any]:
    """The indices of the position-th point of a row-major space."""
    indices = []
    for extent in reversed(extents[1:]):
        divisor = extent if isinstance(extent, Value) else max(extent, 1)
        indices.append(position % divisor)
        position = position // divisor
    return [position, *reversed(indices)] if extents else []


class _Space(RunTimeLoop):
    """The loop that a kernel is launched over."""

    name: str

    def __init__(self, extents: tuple[Any, ...], threads: int) -> None:
        if not extents:
            raise Mistake(f"gl.{self.name} needs at least one size")
        sizes = [_integer(f"gl.{self.name}", extent) for extent in extents]
        self._extents = [size if is_natural(size) else maximum(size, 0) for size in sizes]
        self._threads = threads

    def run(self, body: Body, variables: Variables) -> None:
        context = _context.current()
        if context.workgroups is not None or context.depth:
            raise Mistake(
                "a kernel has one gl.parallel or gl.grid loop, outside any other run-time loop or condition; "
                "use range inside it, and a second kernel for a second stage"
            )
        if context.touched_result:
            raise Mistake(f"a result is read or written before the gl.{self.name} loop, whose workgroups would race")
        context.workgroups, context.threads = (1, 1), self._threads
        with _context.setting(region=self.name):
            count = self._launch(lambda indices: body(indices[0] if len(indices) == 1 else tuple(indices)), variables)
        wraps = context.target.is_gpu and (isinstance(count, Value) or count > _VULKAN_ROW)
        context.workgroups = (minimum(count, _VULKAN_ROW), cdiv(count, _VULKAN_ROW)) if wraps else (count, 1)
        if _reads_memory(count):
            raise Mistake("the size of a grid may depend on sizes and scalar arguments only")

    def _launch(self, body: Body, variables: Variables) -> Any:
        """Build one workgroup's work, and return how many workgroups there are."""
        raise NotImplementedError

    def _one_each(self, position: Value, exact: bool, body: Body, variables: Variables) -> None:
        """Run the point at `position`, if there is one."""
        inside = exact or position < math.prod(self._extents)
        run = functools.partial(_control.independent, lambda: body(_split(position, self._extents)), variables)
        _control.choose(inside, run, lambda: None)


def _reads_memory(value: Any) -> bool:
    """Whether it takes more than arithmetic on the kernel's scalars, which the caller repeats, to compute it."""
    pending, seen = list(getattr(value, "parts", ())), set()
    while pending:
        if (op := _walk.producer(pending.pop())) is not None and op not in seen:
            if not op.name.startswith(("arith.", "math.", "llvm.inline_asm")):
                return True
            seen.add(op)
            pending += op.operands
    return False


def _workgroup(query: str, axis: int = 0) -> Value:
    name = f"stream.dispatch.workgroup.{query}"
    return Value.size(create(name, index.mlir, (), {"dimension": ir.IntegerAttr.get(index.mlir, axis)}))


def _workgroup_number(count: Any) -> tuple[Value, bool]:
    """This workgroup's number, and whether it is always below `count`."""
    if _context.current().target.is_gpu and (isinstance(count, Value) or count > _VULKAN_ROW):
        return _workgroup("id", 1) * _VULKAN_ROW + _workgroup("id"), False
    return _workgroup("id"), True


class _Grid(_Space):
    name = "grid"

    def _launch(self, body: Body, variables: Variables) -> Any:
        count = math.prod(self._extents)
        self._one_each(*_workgroup_number(count), body, variables)
        return count


class _Parallel(_Space):
    name = "parallel"

    def _launch(self, body: Body, variables: Variables) -> Any:
        total = math.prod(self._extents)
        if not _context.current().target.is_gpu:
            return self._launch_on_cpu(total, body, variables)
        count = cdiv(total, self._threads)
        number, exact = _workgroup_number(count)
        exact = exact and total % self._threads == 0
        self._one_each(number * self._threads + _gpu.local_id(), exact, body, variables)
        return count

    def _launch_on_cpu(self, total: Any, body: Body, variables: Variables) -> Any:
        """Each workgroup takes an equal run of the points, in whole vectors along the last axis."""
        context = _context.current()
        *outer, last = self._extents
        lanes = context.target.vector_bytes // 4
        per_row = cdiv(last, lanes)
        share = cdiv(math.prod(outer) * per_row, _workgroup("count"))
        begin = _workgroup("id") * share
        end = minimum(begin + share, math.prod(outer) * per_row)
        divisor = per_row if isinstance(per_row, Value) else max(per_row, 1)

        def run_row(row: Value) -> None:
            leading = _split(row, outer)
            start = maximum(begin - row * per_row, 0) * lanes
            stop = minimum((end - row * per_row) * lanes, last)
            tail = _vectorized(start, stop, lanes, lambda j: body([*leading, j]), variables)
            run = functools.partial(_run_point, lambda j: body([*leading, j]), variables)
            _control.for_range(tail, stop, 1, run, Variables())

        loops_before = _count_loops(context.entry)
        _control.for_range(begin // divisor, cdiv(end, divisor), 1, run_row, Variables())
        has_inner_loop = _count_loops(context.entry) - loops_before > 3
        return minimum(cdiv(total, lanes if has_inner_loop else _CPU_GRAIN), _CPU_WORKGROUPS)


def _run_point(body: Body, variables: Variables, position: Value) -> None:
    _control.independent(lambda: body(position), variables)


def _count_loops(block: ir.Block) -> int:
    ops = list(block)
    inner = sum(_count_loops(child) for op in ops for region in op.regions for child in region)
    return inner + sum(op.operation.name in ("scf.for", "scf.while") for op in ops)


def _vectorized(start: Any, stop: Any, lanes: int, body: Body, variables: Variables) -> Any:
    """Run whole vectors of iterations at once where the body allows it. Returns where they stopped."""
    whole = start + maximum(stop - start, 0) // lanes * lanes
    steps = iota(lanes, index)
    steps.natural = True

    def run(first: Value) -> None:
        positions = first + steps
        positions.first = first
        with _context.setting(spread=True):
            _run_point(body, variables, positions)

    snapshot = Snapshot(variables.roots)
    try:
        _control.independent(lambda: _control.for_range(start, whole, lanes, run, Variables()), Variables())
    except NotVectorizable:
        snapshot.undo()
        return start
    return whole


def parallel(*sizes: Any) -> Any:
    """Independent iterations over a space of these sizes, spread over all cores, lanes or GPU threads."""
    return _Parallel(sizes, min(128, _context.current().target.max_threads))


def grid(*sizes: Any, threads: int = 1) -> Any:
    """One workgroup, of that many threads, for each point of a space of these sizes."""
    limit = _context.current().target.max_threads
    if type(threads) is not int or not 0 < threads <= limit:
        raise Mistake(f"a workgroup on this target has from 1 to {limit} threads, not {threads!r}")
    return _Grid(sizes, threads)


def unroll(*bounds: int) -> Any:
    """As `range`, but the loop runs at compile time, with a Python int for its variable."""
    return list(range(*bounds)[: MAX_UNROLLED + 1])


MAX_UNROLLED = 65_536
