"""Where an Array's elements lie in the tensors that it is a view of."""

from dataclasses import dataclass

from iree_graft._build.inputs import wrap
from iree_graft._view.index import Axis, Index, flatten, fresh
from iree_graft._view.lowering import step_back
from iree_graft._view.program import Program
from iree_graft._view.terms import tensor_reads
from iree_graft.ops._array import VIEWS, Array
from iree_graft.ops._extent import Extent, total


@dataclass(frozen=True, eq=False)
class Layout:
    """Each of the Array's axes as runs of a size and a stride, outermost first, in the flat `base`."""

    base: Array
    offset: Extent
    runs: list[list[tuple[Extent, Extent]]]
    is_contiguous: bool
    order: list[int] | None  # if it shows all of `base` once: which of `parts` each of the base's own is
    parts: list[Extent]  # the Array's shape, with axes split as far as its views split them

    @property
    def strides(self) -> list[Extent | None]:
        return [None if len(runs) > 1 else runs[0][1] if runs else 0 for runs in self.runs]


def layouts(view: Array) -> list[Layout]:
    """In each tensor on the way, the earliest first. The last is the Array's own."""
    program = Program()
    sizes, outer = program.sizes, tuple(map(fresh, view.shape))
    steps: list[tuple[Array, tuple[Index, ...]]] = [(view, outer)]
    node, index = steps[0]
    while node.kind in VIEWS and (inner := step_back(node, index, sizes)) is not None:
        steps.append((node := node.operands[0], index := inner))
    if node.kind == "input" and 0 not in node.shape:
        for pair in zip(node.shape, program.shape(node.detail), strict=True):
            sizes.equate(*pair)
        for read in tensor_reads(program.read(node.detail, index))[1:]:
            steps.append((wrap(read.value, [sizes.normal(size) for size in program.shape(read.value)]), read.index))
    axes = [[axis for axis, _ in sizes.steps(index)] for index in outer]
    parts = [axis for several in axes for axis in several]

    def layout(base: Array, index: tuple[Index, ...]) -> Layout:
        address = flatten(index, base.shape)
        strides: dict[Axis, Extent] = {}
        for axis, stride in sizes.steps(address):
            strides[axis] = strides.get(axis, 0) + stride
        runs = [sizes.merged([(axis.size, strides.get(axis, 0)) for axis in several]) for several in axes]
        run = sizes.run(address, total(base.shape))
        order = None if run is None or len(set(run)) < len(run) else [parts.index(axis) for axis in run]
        return Layout(base, sizes.normal(address.offset), runs, run == parts, order, [sizes.normal(a.size) for a in parts])

    # A view is no tensor until it is built, so only the last counts, and that only if it is the Array itself.
    return [layout(*step) for at, step in reversed(list(enumerate(steps))) if step[0].kind not in VIEWS or step[0] is node or not at]


def is_contiguous(view: Array) -> bool:
    return any(layout.is_contiguous for layout in layouts(view)[:1])


def strides(view: Array) -> tuple[Extent | None, ...]:
    return tuple(layouts(view)[0].strides)
