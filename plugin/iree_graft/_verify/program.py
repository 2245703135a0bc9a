"""One function that computes a pattern, as IR for the rule to match and by NumPy to judge it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import tensor, util
from numpy.typing import NDArray

from iree_graft import _constants, ops
from iree_graft._build.builder import Builder
from iree_graft._types import DType
from iree_graft._verify import values
from iree_graft._verify.sizes import Geometry, Sizes, shape_at
from iree_graft.ops._array import array
from iree_graft.ops._extent import Extent, unknowns

_GAIN, _RESIDUAL = "the epilogue's gain", "the epilogue's residual"


@dataclass(frozen=True)
class Case:
    """One call of a program."""

    sizes: Sizes
    kind: str = "normal"  # of `values.KINDS`
    seed: int = 0


@dataclass(frozen=True, eq=False)
class Program:
    geometry: Geometry
    types: Mapping[TypeVar, DType]
    sizes: Sizes  # some that it can be called at
    dynamic: frozenset[str] = frozenset()
    constants: frozenset[str] = frozenset()
    captures: Mapping[str, Any] = field(default_factory=dict)
    orders: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of the axes in memory
    spread: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # the axes that a tensor is broadcast along
    epilogue: int | None = None  # the axis of the gain in `result * gain + residual`

    def dtype(self, element: DType | TypeVar) -> DType:
        return self.types[element] if isinstance(element, TypeVar) else element

    def _tensors(self) -> dict[str, tuple[Sequence[Extent], DType]]:
        """Run-time scalars count as tensors without axes."""
        variant = self.geometry.variant
        found: dict[str, tuple[Sequence[Extent], DType]] = {}
        for name, kind in variant.parameters.items():
            if name in variant.tensors:
                shape = [1 if at in self.spread.get(name, ()) else n for at, n in enumerate(self.geometry.shapes[name])]
                found[name] = shape, self.dtype(kind.element)
            elif isinstance(kind, DType | TypeVar) and name not in self.captures:
                found[name] = (), self.dtype(kind)
        if self.epilogue is not None:
            result = variant.outputs[0]
            found[_GAIN] = [result.shape[self.epilogue]], self.dtype(result.dtype)
            found[_RESIDUAL] = result.shape, self.dtype(result.dtype)
        return found

    def arguments(self, case: Case) -> dict[str, NDArray[Any]]:
        """The constants too."""
        tensors, generator = self._tensors(), np.random.default_rng(case.seed)
        aside = {*self.constants, *self.geometry.weights(), _GAIN, _RESIDUAL}
        floats = [name for name, (shape, dtype) in tensors.items() if shape and dtype.is_float and name not in aside]
        chosen = floats[generator.integers(len(floats))] if floats else None
        made = {}
        for position, (name, (shape, dtype)) in enumerate(tensors.items()):
            kind, source = (
                ("normal", np.random.default_rng(position)) if name in self.constants else (case.kind, generator)
            )
            made[name] = values.make(kind, shape_at(shape, case.sizes), dtype, source, name == chosen)
            if name not in self.geometry.shapes and not shape:  # an epsilon or a scale
                made[name] = np.asarray(abs(made[name]))
        return made

    def passed(self, arguments: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        """What the compiled function takes."""
        return [
            value.transpose(self.orders.get(name, tuple(range(value.ndim))))
            for name, value in arguments.items()
            if name not in self.constants
        ]

    def reference(self, sizes: Sizes, arguments: Mapping[str, Any], precise: bool) -> list[NDArray[Any]]:
        own = {name: value for name, value in arguments.items() if name in self.geometry.variant.parameters}
        own |= {name: np.broadcast_to(own[name], shape_at(self.geometry.shapes[name], sizes)) for name in self.spread}
        results = list(self.geometry.variant.reference({**own, **self.captures}, sizes, self.types, precise))
        with np.errstate(all="ignore"):
            return self._finish(results, arguments)

    def _finish(self, results: list[Any], arguments: Mapping[str, Any]) -> list[Any]:
        if self.epilogue is not None:
            along = tuple(slice(None) if axis == self.epilogue else None for axis in range(results[0].ndim))
            results[0] = results[0] * arguments[_GAIN][along] + arguments[_RESIDUAL]
        return results

    def build(self, name: str) -> ir.Operation:
        """A public function, at the insertion point."""
        function = util.FuncOp(name, ir.TypeAttr.get(ir.FunctionType.get([], [])))
        block, builder = function.body.blocks.append(), Builder()
        constants, given = self.arguments(Case(self.sizes)), {}
        with ir.InsertionPoint(block):
            for parameter, (shape, dtype) in self._tensors().items():
                if parameter in self.constants:
                    given[parameter] = array(_constants.constant(constants[parameter]))
                    continue
                order = self.orders.get(parameter, range(len(shape)))
                sizes = shape_at(shape, self.sizes)
                sizes = [sizes[at] if self.dynamic.isdisjoint(unknowns(shape[at])) else _dynamic() for at in order]
                value = block.add_argument(ir.RankedTensorType.get(sizes, dtype.mlir), ir.Location.current)
                given[parameter] = array(value).transpose(np.argsort(order).tolist()) if sizes else array(value)
            own = self.geometry.variant.build(self._operands(given, builder), self.sizes, self.types)
            results = self._finish(list(map(array, own)), given)
            returned = util.ReturnOp([builder.value(result) for result in results])
        types = ([value.type for value in values] for values in (block.arguments, returned.operands))
        function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))
        return function.operation

    def _operands(self, given: Mapping[str, ops.Array], builder: Builder) -> dict[str, Any]:
        shapes = self.geometry.shapes
        own = {
            size: n
            for name in shapes.keys() - self.spread
            for size, n in zip(shapes[name], given[name].shape, strict=True)
        }
        operands = dict(self.captures)
        for name in (name for name in given if name in self.geometry.variant.parameters):
            whole = (
                ops.broadcast_to(given[name], [own[size] for size in shapes[name]])
                if name in self.spread
                else given[name]
            )
            operands[name] = builder.value(whole) if name in shapes else tensor.extract(builder.value(whole), [])
        return operands

    def describe(self, case: Case | None = None) -> str:
        variant, sizes = self.geometry.variant, case.sizes if case else self.sizes
        fixed = {name: kind for name, kind in variant.parameters.items() if kind is None or isinstance(kind, int | str)}
        settings = (
            sizes | {variable.__name__: dtype for variable, dtype in self.types.items()} | fixed | {**self.captures}
        )
        notes = [
            f"dynamic: {', '.join(name for name in sizes if name in self.dynamic)}" * bool(self.dynamic),
            f"constant: {', '.join(sorted(self.constants))}" * bool(self.constants),
            *(f"{name} is stored with its axes in the order {order}" for name, order in self.orders.items()),
            *(f"{name} is broadcast along the axes {axes}" for name, axes in self.spread.items()),
            f"an epilogue with a gain along axis {self.epilogue}" * (self.epilogue is not None),
        ]
        text = f"at {', '.join(f'{name}={value}' for name, value in settings.items())}"
        text += f", with {values.KINDS[case.kind]}" if case else ""
        return text + f"\n({'; '.join(filter(None, notes))})" * any(notes)


def _dynamic() -> int:
    return ir.ShapedType.get_dynamic_size()
