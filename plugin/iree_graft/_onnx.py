"""ONNX models: importing one straight into a compile's context."""

import math
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from iree.compiler import ir

from iree_graft import _reads
from iree_graft._files import real
from iree_graft.errors import UsageError

# A symbolic size's value, or an input's whole shape.
Sizes: TypeAlias = Mapping[str, int | Sequence[int]]

INPUT_NAMES = "graft.input_names"
_OLDEST_OPSET = 17  # IREE lowers few ops from before it
_OPSET = "torch.onnx_meta.opset_version"
_LARGEST_SHAPE = 1024  # shape inference reads the values of small initializers only


def parse_sizes(words: Iterable[str]) -> Sizes:
    """From a command line's `batch=1` and `input_ids=1x128`."""
    sizes: dict[str, int | list[int]] = {}
    for word in words:
        name, _, value = word.rpartition("=")
        if not name or not all(part.isdecimal() and len(part) < 19 for part in value.split("x")):
            raise UsageError(f"a size is NAME=N, or INPUT=NxN for a whole shape, not '{word}'")
        sizes[name] = [int(part) for part in value.split("x")] if "x" in value else int(value)
    return sizes


def import_onnx(model: Any, context: ir.Context, sizes: Sizes | None = None) -> ir.Module:
    """`model` is a path or an `onnx.ModelProto`, which is left as it is."""
    try:
        import onnx
        import onnx.inliner
        from iree.compiler.extras import onnx_importer
    except ModuleNotFoundError:
        raise UsageError("reading ONNX needs the 'onnx' package, which is in iree-graft's 'onnx' extra") from None
    context.load_all_available_dialects()  # or the importer makes unregistered ops
    is_file = isinstance(model, str | os.PathLike)
    try:
        if is_file:
            _reads.note(model)
            proto, weights = _without_weights(_load(Path(model)))
        else:
            proto, weights = _without_weights(model)
        opset = next((entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), None)
        if opset is None:
            raise ValueError("it names no operator set")
        _pin(proto.graph, weights, sizes or {})
        if proto.functions:
            proto = onnx.inliner.inline_local_functions(proto)
        if opset < _OLDEST_OPSET:
            proto = onnx.version_converter.convert_version(proto, _OLDEST_OPSET)
        info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(proto, data_prop=True))
        graph = info.main_graph
        graph.initializer_map |= weights
        graph.input_map = {name: value for name, value in graph.input_map.items() if name not in weights}
        module = info.create_module(context=context)
        onnx_importer.NodeImporter.define_function(graph, module.operation).import_all()
    except Exception as error:  # protobuf, onnx and the importer each have kinds of their own
        raise UsageError(f"cannot import {os.fspath(model) if is_file else 'the ONNX model'}: {error}") from error
    name_inputs(module.operation, graph.input_map)
    graph.initializer_map.clear()  # the importer's objects form a cycle, which would hold a copy of the weights
    return module


def name_inputs(module: ir.Operation, names: Iterable[str]) -> None:
    with module.context:
        module.attributes[INPUT_NAMES] = ir.ArrayAttr.get([ir.StringAttr.get(name) for name in names])


def _load(path: Path) -> Any:
    import onnx

    proto = onnx.load(path, format="protobuf", load_external_data=False)
    for tensor in _external(proto):
        location = next(entry for entry in tensor.external_data if entry.key == "location")
        _reads.note(file := path.parent / location.value)
        folder = path.absolute().parent
        if path.is_symlink() and real(file).parent == real(path).parent:  # both are links, as in Hugging Face's cache
            folder, location.value = real(path).parent, real(file).name
        onnx.external_data_helper.load_external_data_for_tensor(tensor, str(folder))  # it stays inside the folder
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
    return proto


def _external(proto: Any) -> Iterator[Any]:
    from onnx import external_data_helper as helper

    return filter(helper.uses_external_data, helper._get_all_tensors(proto))


def _without_weights(model: Any) -> tuple[Any, dict[str, Any]]:
    """A copy in which the large initializers are inputs. ONNX's tools serialize a model, and fail from 2 GB up."""
    import onnx

    if tensor := next(_external(model), None):
        raise ValueError(f"the data of '{tensor.name}' is in a file that was not loaded; pass the model's path")

    def fields(message: Any, left_out: str) -> dict[str, Any]:
        return {field.name: value for field, value in message.ListFields() if field.name != left_out}

    copy = onnx.ModelProto(**fields(model, "graph"), graph=onnx.GraphProto(**fields(model.graph, "initializer")))
    copy.graph.name = copy.graph.name or "main"
    inputs, weights = {value.name for value in model.graph.input}, {}
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) <= _LARGEST_SHAPE:
            copy.graph.initializer.append(tensor)
            continue
        weights[tensor.name] = tensor
        if tensor.name not in inputs:
            copy.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    return copy, weights


def _pin(graph: Any, weights: Mapping[str, Any], sizes: Sizes) -> None:
    from iree_graft._loading import suggest

    constants = {*weights, *(tensor.name for tensor in graph.initializer)}
    inputs = {value.name: value.type.tensor_type.shape.dim for value in graph.input if value.name not in constants}
    every = [
        dim for value in (*graph.input, *graph.output, *graph.value_info) for dim in value.type.tensor_type.shape.dim
    ]
    for dim in every:
        if dim.dim_value < 0:  # how some exporters spell an unknown size
            dim.Clear()
    symbols = {dim.dim_param for dims in inputs.values() for dim in dims} - {""}
    values: dict[str, int] = {}
    for name, given in sizes.items():
        if name not in symbols and name not in inputs:
            raise ValueError(f"it has no size or input named '{name}'; {suggest(name, [*symbols, *inputs])}")
        shape = [operator.index(size) for size in (given if isinstance(given, Iterable) else [given])]
        is_symbol = name in symbols and not isinstance(given, Iterable)
        dims = [next(dim for dim in every if dim.dim_param == name)] if is_symbol else inputs[name]
        if len(dims) != len(shape) or min(shape, default=0) < 0:
            raise ValueError(f"'{name}' takes {len(dims)} size(s) of 0 or more, not {given}")
        for dim, size in zip(dims, shape, strict=True):
            if dim.dim_param:
                known = values.setdefault(dim.dim_param, size)
            else:
                known = dim.dim_value = dim.dim_value if dim.HasField("dim_value") else size
            if known != size:
                raise ValueError(f"{name}={given} does not fit: {dim.dim_param or 'that size'} is {known}")
    for dim in every:
        if dim.dim_param in values:
            dim.dim_value = values[dim.dim_param]


def is_onnx(model: Any) -> bool:
    if isinstance(model, str | os.PathLike):
        return Path(model).suffix.lower() == ".onnx"
    return type(model).__name__ == "ModelProto"


def explain_old_opset(module: ir.Operation) -> None:
    """After a failed compile: IREE's own message names an op, and not the way out."""
    for function in module.regions[0].blocks[0]:
        if _OPSET in function.attributes and (opset := function.attributes[_OPSET].value) < _OLDEST_OPSET:
            with module.context:
                module.location.emit_error(
                    f"the model is at ONNX opset {opset}, which IREE hardly supports; give the .onnx file itself "
                    f"as the input, or import it with `iree-import-onnx --opset-version {_OLDEST_OPSET}`"
                )
