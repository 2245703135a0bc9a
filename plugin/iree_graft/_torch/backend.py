"""`torch.compile(model, backend="graft")`, for inference on tensors in host memory."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch

from iree_graft import _api
from iree_graft._torch import export
from iree_graft.errors import UsageError


def backend(graph: Any, inputs: Sequence[Any], options: Mapping[str, Any] | None = None) -> Callable[..., Any]:
    """`options` are those of `iree_graft.compile`, and `freeze`, which makes the parameters constants."""
    settings = dict(options or {})
    freeze = settings.pop("freeze", False)
    examples = [node.meta.get("example_value") for node in graph.graph.find_nodes(op="placeholder")]
    results = [getattr(node, "meta", {}).get("example_value") for node in graph.graph.output_node().args[0]]
    storages = [_storage(value) for value in results]
    if None in storages or len(set(storages)) < len(storages) or set(storages) & set(map(_storage, examples)):
        return graph.forward  # results that are numbers or views, which a module's copies could not stand for
    if device := next((value.device for value in examples if _storage(value) and not value.is_cpu), None):
        raise UsageError(f"the graft backend takes tensors on the CPU, not on {device}")
    frozen = [at for at, value in enumerate(inputs) if freeze and _is_weight(value)]
    compiled = _Graph(graph, examples, frozen, settings)
    return torch.compiler.disable(lambda *arguments: _Inference.apply(compiled, *arguments))


def _storage(value: Any) -> int | None:
    return value.untyped_storage()._cdata if isinstance(value, torch.Tensor) else None


def _is_weight(value: Any) -> bool:
    return isinstance(value, torch.nn.Parameter) or hasattr(value, "_dynamo_static_input_type")  # a buffer


class _Inference(torch.autograd.Function):
    """So that a gradient is refused, and not silently missing."""

    @staticmethod
    def forward(context: Any, graph: "_Graph", *arguments: Any) -> Any:
        return graph.run(arguments)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise UsageError("the graft backend is for inference, and computes no gradients")


class _Graph:
    """One of Dynamo's graphs. It is compiled at its first call, and again for each value of a plain number."""

    def __init__(self, graph: Any, examples: Sequence[Any], frozen: Sequence[int], settings: Mapping[str, Any]) -> None:
        self._graph, self._frozen, self._settings = graph, frozen, settings
        self._tensors = [at for at, value in enumerate(examples) if _storage(value) and at not in frozen]
        self._dynamic = [
            {axis: size for axis, size in enumerate(examples[at].shape) if isinstance(size, torch.SymInt)}
            for at in self._tensors
        ]
        # Dynamo passes each dynamic size as an argument too.
        axes = {str(size): (n, axis) for n, sizes in enumerate(self._dynamic) for axis, size in sizes.items()}
        symbols = {at: str(value) for at, value in enumerate(examples) if isinstance(value, torch.SymInt)}
        self._sizes = {at: axes[name] for at, name in symbols.items() if name in axes}
        self._numbers = [at for at, value in enumerate(examples) if not _storage(value) and at not in self._sizes]
        self._weights: Any = None
        self._modules: dict[tuple[Any, ...], tuple[Any, list[int], list[Any]]] = {}

    def run(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        weights = [arguments[at] for at in self._frozen]
        versions = [(weight.data_ptr(), 0 if weight.is_inference() else weight._version) for weight in weights]
        if versions != self._weights:
            self._weights, self._modules = versions, {}
        if (key := tuple(arguments[at] for at in self._numbers)) not in self._modules:
            self._modules[key] = (*self._compile(arguments), [weight.data for weight in weights])  # keeps the addresses
        module, changed, _ = self._modules[key]
        tensors = [arguments[at] for at in self._tensors]
        found = module(*map(_to_numpy, tensors))
        results = [*map(_to_torch, found if isinstance(found, tuple) else () if found is None else (found,))]
        for position in reversed(changed):
            tensors[position].copy_(results.pop())
        return tuple(results)

    def _compile(self, arguments: Sequence[Any]) -> tuple[Any, list[int]]:
        """The module, and the tensors whose new values it returns after its results."""
        program = self._export(arguments, [])
        names = export.changed_inputs(program)
        changed = [at for at, name in enumerate(program.graph_signature.user_inputs) if name in names]
        if changed:
            program = self._export(arguments, changed)
        kinds = torch.export.graph_signature.OutputKind
        if any(spec.kind != kinds.USER_OUTPUT for spec in program.graph_signature.output_specs):
            raise UsageError("the model changes a buffer or parameter as it runs, so it cannot be frozen")
        return _api.compile(export.to_mlir(program, is_simple=True), **self._settings), changed

    def _export(self, arguments: Sequence[Any], changed: Sequence[int]) -> Any:
        def forward(*given: Any) -> Any:
            tensors = [tensor.clone() if at in changed else tensor for at, tensor in enumerate(given)]
            values = dict(enumerate(arguments)) | dict(zip(self._tensors, tensors, strict=True))
            values |= {at: tensors[number].shape[axis] for at, (number, axis) in self._sizes.items()}
            values |= {at: getattr(module, f"weight{at}") for at in self._frozen}
            return *self._graph(*values.values()), *(tensors[at] for at in changed)

        module = type("Graph", (torch.nn.Module,), {"forward": staticmethod(forward)})()
        for at in self._frozen:
            module.register_buffer(f"weight{at}", arguments[at].detach())
        example = tuple(arguments[at].detach().clone() for at in self._tensors)
        dynamic = tuple(dict.fromkeys(sizes, torch.export.Dim.AUTO) for sizes in self._dynamic)
        return export.simplify(export.trace(module, example, (dynamic,) if any(dynamic) else None))


def _to_numpy(tensor: Any) -> Any:
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy(force=True)


def _to_torch(array: Any) -> Any:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
