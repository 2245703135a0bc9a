"""ONNX models: importing one straight into a compile's context."""

import os
from pathlib import Path
from typing import Any

from iree.compiler import ir

from iree_graft.errors import UsageError

_OLDEST_OPSET = 17  # IREE lowers few ops from before it
_OPSET = "torch.onnx_meta.opset_version"


def import_onnx(model: Any, context: ir.Context) -> ir.Module:
    """`model` is a path or an `onnx.ModelProto`, which is left as it is."""
    try:
        import onnx
        from iree.compiler.extras import onnx_importer
    except ModuleNotFoundError:
        raise UsageError("reading ONNX needs the 'onnx' package, which is in iree-graft's 'onnx' extra") from None
    context.load_all_available_dialects()  # or the importer makes unregistered ops
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else "the ONNX model"
    try:
        proto = onnx.load(model) if isinstance(model, str | os.PathLike) else model
        opset = next((entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), None)
        if opset is None:
            raise ValueError("it names no operator set")
        if opset < _OLDEST_OPSET:
            proto = onnx.version_converter.convert_version(proto, _OLDEST_OPSET)
        info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(proto, data_prop=True))
        module = info.create_module(context=context)
        onnx_importer.NodeImporter.define_function(info.main_graph, module.operation).import_all()
    except Exception as error:  # protobuf, onnx and the importer each have kinds of their own
        raise UsageError(f"cannot import {name}: {error}") from error
    return module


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
