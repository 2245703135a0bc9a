"""Imports an ONNX model straight into a compile's context."""

import os
from typing import Any

from iree.compiler import ir

from iree_graft.errors import UsageError

_OLDEST_OPSET = 17  # IREE lowers few ops from before it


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
