"""Elementwise consumers of a result, taken into the kernel that computes it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from iree_graft._elementwise import Step
from iree_graft.ops._array import Array
from iree_graft.ops._bound import element
from iree_graft.ops._extent import Extent, extent

if TYPE_CHECKING:
    from iree_graft._build.builder import Builder


@dataclass(frozen=True, eq=False)
class Epilogue:
    """A function of a result's elements. Pass it to a kernel parameter annotated `Epilogue`.

    The kernel calls it as `epilogue(value, *index)`, with an index for each axis of `shape`.
    `value` is one element, or a vector of them along the last axis.
    """

    source: Array  # gives the shape and type of what the kernel computes
    steps: tuple[Step, ...] = ()  # an operand of -1 is the kernel's value; the last step is the result
    inputs: tuple[Any, ...] = ()  # an Array of the same shape, or a scalar, for each "input" step

    @classmethod
    def identity(cls, shape: Sequence[Any], dtype: Any) -> "Epilogue":
        return cls(Array("input", (), None, [extent(size) for size in shape], element(dtype)))

    @property
    def shape(self) -> tuple[Extent, ...]:
        return self.source.shape

    @property
    def dtype(self) -> Any:
        """Of its result."""
        return self.steps[-1].dtype if self.steps else self.source.dtype

    def viewed(self, view: Callable[[Array], Array]) -> "Epilogue":
        """The epilogue of `view(result)`, for a view that reshapes, transposes or slices."""
        inputs = tuple(view(item) if isinstance(item, Array) else item for item in self.inputs)
        return replace(self, source=view(self.source), inputs=inputs)

    def reshape(self, *shape: Any) -> "Epilogue":
        return self.viewed(lambda array: array.reshape(*shape))

    def transpose(self, *order: Any) -> "Epilogue":
        return self.viewed(lambda array: array.transpose(*order))

    def __call__(self, value: Any, *index: Any, masked: bool = False) -> Any:
        raise TypeError("only the kernel that an epilogue is passed to can call it")


class PassedEpilogue:
    """An epilogue as one call of a kernel passes it."""

    def __init__(self, builder: "Builder", epilogue: Epilogue) -> None:
        from iree_graft._build.views import View
        from iree_graft._operands import scalar_value

        self._epilogue = epilogue
        types = [step.dtype for step in epilogue.steps if step.name == "input"]
        self._inputs: list[View | Any] = [
            View(builder, item, dtype, even=False) if isinstance(item, Array) else scalar_value(item, dtype)
            for item, dtype in zip(epilogue.inputs, types, strict=True)
        ]

    @property
    def key(self) -> Hashable:
        """Equal for epilogues that generate the same code, given operands of the same types."""
        source = self._epilogue.source
        return self._epilogue.steps, source.dtype, source.ndim, tuple(getattr(x, "key", None) for x in self._inputs)

    def operands(self) -> list[Any]:
        return [operand for item in self._inputs for operand in (item.operands() if hasattr(item, "key") else [item])]

    def bind(self, operands: Iterator[Any]) -> "BoundEpilogue":
        """Takes from `operands` what the kernel's body got for `self.operands()`."""
        sources = [item.bind_runs(operands) if hasattr(item, "key") else next(operands) for item in self._inputs]
        return BoundEpilogue(self._epilogue, sources)


class BoundEpilogue:
    """An epilogue inside a kernel."""

    def __init__(self, epilogue: Epilogue, sources: list[Any]) -> None:
        self._epilogue = epilogue
        self._sources = sources

    def __call__(self, value: Any, *index: Any, masked: bool = False) -> Any:
        """With `masked`, a vector may reach past the end of the last axis."""
        from iree_graft.language._values import cast, widen

        source = self._epilogue.source
        if len(index) != source.ndim:
            raise TypeError(f"the epilogue takes a value and {source.ndim} indices, not {len(index)}")
        values = {-1: cast(value, source.dtype)}
        width, sources = values[-1].width, iter(self._sources)
        for position, step in enumerate(self._epilogue.steps):
            if step.name == "input":
                values[position] = _read(next(sources), index, width, masked)
            else:
                values[position] = step.build([values[operand] for operand in step.operands])
        return widen(values[len(values) - 2], width)

    def prefetch(self, *index: Any, level: int = 2) -> None:
        """Fetch that element of each operand that varies along the last axis and another, as a residual does."""
        from iree_graft.language._vectors import prefetch

        for flat, offset, runs in (source for source in self._sources if isinstance(source, tuple)):
            varies = [any(not isinstance(stride, int) or stride for _, stride in several) for several in runs]
            if any(varies[:-1]) and varies[-1]:
                prefetch(flat[_address(offset, runs, index) :], level)


def _address(offset: Any, runs: Sequence[Any], index: Sequence[Any]) -> Any:
    from iree_graft._build.views import position

    return sum((position(several, at) for several, at in zip(runs, index, strict=True)), offset)


def _read(source: Any, index: Sequence[Any], width: int | None, masked: bool) -> Any:
    from iree_graft.language._arrays import Array as KernelArray
    from iree_graft.language._context import current
    from iree_graft.language._vectors import load

    if not isinstance(source, tuple):
        return source
    flat, offset, runs = source
    start = _address(offset, runs[:-1], index[:-1])
    size, stride = runs[-1][0] if runs else (1, 0)
    if not stride or (isinstance(size, int) and size == 1):
        return flat[start]
    line = KernelArray.strided(flat, start, [size], [1])
    if width is None or current().spread:
        return line[index[-1]]
    return load(line[index[-1] :], width, masked=masked, fill=1)  # a 1 is safe to divide by
