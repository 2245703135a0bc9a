"""`graft-lower-codegen`: resolves `codegen.extract_strided_metadata` once offsets are final.

On a HAL binding the op becomes a 1-D base at offset zero and the byte offset in elements. On a
stream binding it stays, as buffers are not packed yet. On anything else it becomes the upstream op.
"""

from __future__ import annotations

from iree.compiler import ir, rewrite
from iree.compiler.dialects import memref

from graft_transforms import codegen
from graft_transforms._bindings import Binding
from graft_transforms._cleanup import sweep
from graft_transforms._index import Arithmetic
from graft_transforms._layout import base_buffer
from graft_transforms._views import HAL_BINDING, STREAM_BINDING, producer_name
from graft_transforms.codegen import ExtractStridedMetadataOp
from graft_transforms.expand_strided_metadata import expand_strided_metadata


def lower_codegen(root: ir.Operation) -> None:
    """Lowers every op under `root`. It expands first: the upstream op on a view of a binding would fold."""
    if not codegen.find_ops(root):
        return
    expand_strided_metadata(root)
    with root.context:
        patterns = rewrite.RewritePatternSet()
        patterns.add(ExtractStridedMetadataOp, _lower)
        rewrite.walk_and_apply_patterns(root, patterns.freeze())
    sweep(root)


def _lower(op: ExtractStridedMetadataOp, rewriter: rewrite.PatternRewriter) -> bool:
    producer = producer_name(op.source)
    if producer == STREAM_BINDING:
        return True
    with rewriter.ip, op.location:
        results = _resolve(op) if producer == HAL_BINDING else memref.ExtractStridedMetadataOp(op.source).results
    rewriter.replace_op(op, list(results))
    return False


def _resolve(op: ExtractStridedMetadataOp) -> list[ir.Value]:
    arithmetic = Arithmetic()
    binding = Binding(op.source, arithmetic)
    layout = binding.layout
    base = base_buffer(binding.flat_buffer(op.source.type.element_type), op.base_buffer.type)
    return [base, *map(arithmetic.value, (layout.offset, *layout.sizes, *layout.strides))]
