"""The window that a convolution or a pool slides over an image."""

from dataclasses import dataclass, replace
from typing import Any

Pair = tuple[int, int]


@dataclass(frozen=True)
class Window:
    """Each field is (down, across). `before` and `after` are the padding."""

    size: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    before: Pair = (0, 0)
    after: Pair = (0, 0)

    @property
    def pads(self) -> bool:
        return any((*self.before, *self.after))

    def span(self, axis: int) -> int:
        """From the first tap to the last, inclusive."""
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def padded(self, *image: Any) -> tuple[Any, ...]:
        return tuple(size + self.before[axis] + self.after[axis] for axis, size in enumerate(image))

    def output(self, *image: Any) -> tuple[Any, ...]:
        return tuple(
            (size - self.span(axis) + self.stride[axis]) // self.stride[axis]
            for axis, size in enumerate(self.padded(*image))
        )

    def without_padding(self) -> "Window":
        return replace(self, before=(0, 0), after=(0, 0))
