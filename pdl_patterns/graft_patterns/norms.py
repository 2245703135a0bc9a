"""Softmax, log-softmax, layer norm and RMS norm, each as one dispatch with the elementwise ops that follow it."""

from typing import Any

import iree_graft as gr
from graft_patterns import definitions


def _normalize(x: Any, epilogue: gr.Epilogue, rw: gr.Rewriter, kind: str, eps: float = 0.0) -> Any:
    from graft_patterns import norms_kernels
    from graft_patterns.walk_plan import as_lines

    rw.require(0 not in x.shape, "the tensor is empty")
    shape, across = as_lines(x.shape)
    norm = getattr(norms_kernels, kind)(eps)
    return norms_kernels.normalize(x.reshape(shape), epilogue.reshape(shape), norm, across, rw.target).reshape(x.shape)


@definitions.softmax.replace_with
def softmax(x: Any, epilogue: gr.Epilogue, rw: gr.Rewriter) -> Any:
    return _normalize(x, epilogue, rw, "Softmax")


@definitions.log_softmax.replace_with
def log_softmax(x: Any, epilogue: gr.Epilogue, rw: gr.Rewriter) -> Any:
    return _normalize(x, epilogue, rw, "LogSoftmax")


@definitions.layer_norm.replace_with
def layer_norm(x: Any, eps: float, epilogue: gr.Epilogue, rw: gr.Rewriter) -> Any:
    return _normalize(x, epilogue, rw, "LayerNorm", eps)


@definitions.rms_norm.replace_with
def rms_norm(x: Any, eps: float, epilogue: gr.Epilogue, rw: gr.Rewriter) -> Any:
    return _normalize(x, epilogue, rw, "RmsNorm", eps)


RULES = (layer_norm, rms_norm, softmax, log_softmax)
