"""`graft-expand-strided-metadata`: pushes `codegen.extract_strided_metadata` through views.

Afterwards the op stands only on memrefs that nothing here describes in full: bindings, whose
offset is not final, and the likes of function arguments.
"""

from __future__ import annotations

from dataclasses import replace

from iree.compiler import ir, rewrite

from graft_transforms import codegen
from graft_transforms._cleanup import sweep
from graft_transforms._index import Arithmetic
from graft_transforms._layout import Layout, Layouts, base_buffer, declared_layout, with_static_parts
from graft_transforms._views import HAL_BINDING, REINTERPRET, STREAM_BINDING, producer_name
from graft_transforms.codegen import ExtractStridedMetadataOp, after_definition, has_uses


def expand_strided_metadata(root: ir.Operation) -> None:
    """Expands every op under `root`. Raises `TransformError` if one is malformed."""
    if not codegen.find_ops(root):
        return
    codegen.verify(root)
    with root.context:
        expansion = _Expansion()
        patterns = rewrite.RewritePatternSet()
        patterns.add(ExtractStridedMetadataOp, expansion.expand)
        patterns.add(REINTERPRET, expansion.drop_rebuild)
        rewrite.walk_and_apply_patterns(root, patterns.freeze())
    sweep(root)


class _Expansion:
    """The patterns, and the layouts that they share. A pattern returns True if it did not match."""

    def __init__(self) -> None:
        self._arithmetic = Arithmetic()
        self._layouts = Layouts(self._arithmetic, self._buffer_layout)
        self._anchors: dict[ir.Value, ExtractStridedMetadataOp] = {}  # the one op that stays on a buffer

    def expand(self, op: ExtractStridedMetadataOp, rewriter: rewrite.PatternRewriter) -> bool:
        if op.source in self._anchors and self._anchors[op.source] == op:
            return True
        layout = self._layouts.of(op.source)
        anchor = self._anchors.get(layout.buffer)
        with rewriter.ip, op.location:
            if has_uses(op.base_buffer):
                start = layout.buffer if anchor is None else anchor.base_buffer
                op.base_buffer.replace_all_uses_with(base_buffer(start, op.base_buffer.type))
            for result, index in zip(op.results[1:], (layout.offset, *layout.sizes, *layout.strides), strict=True):
                if has_uses(result):
                    result.replace_all_uses_with(self._arithmetic.value(index))
        return False

    def drop_rebuild(self, cast: ir.OpView, rewriter: rewrite.PatternRewriter) -> bool:
        """Replaces a `reinterpret_cast` that describes its buffer once more by that buffer."""
        if not codegen.is_strided(cast.source.type):
            return True
        layout = self._layouts.of(cast.result)
        if layout.buffer.type != cast.result.type or layout != self._layouts.of(layout.buffer):
            return True
        cast.result.replace_all_uses_with(layout.buffer)
        return False

    def _buffer_layout(self, buffer: ir.Value) -> Layout:
        layout = declared_layout(buffer, self._arithmetic)
        if layout is not None and producer_name(buffer) not in (HAL_BINDING, STREAM_BINDING):
            return layout
        anchor = ExtractStridedMetadataOp(buffer, loc=buffer.location, ip=after_definition(buffer))
        self._anchors[buffer] = anchor
        index = self._arithmetic.index
        offset = index(anchor.offset)
        if layout is not None:
            return replace(layout, offset=offset, origin=offset)
        layout = Layout(buffer, offset, tuple(map(index, anchor.sizes)), tuple(map(index, anchor.strides)))
        return with_static_parts(layout, buffer.type)
