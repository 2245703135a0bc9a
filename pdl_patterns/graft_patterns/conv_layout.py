"""Keeps an image's channels innermost through the ops between two layers that no epilogue takes in.

Before:  y = to_nhwc(concat(to_nchw(a), to_nchw(b)) * gate)
After:   y = concat(a, b) * gate
"""

from typing import Any

from iree.compiler import ir

import iree_graft as gr
from iree_graft import ops

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
_VIEWS = ("linalg.transpose", "tensor.expand_shape", "tensor.collapse_shape", "tensor.cast", "flow.tensor.reshape")


def _is_image(value: ir.Value) -> bool:
    type_ = value.type
    return (
        isinstance(type_, ir.RankedTensorType) and type_.rank == 4 and not type_.encoding and bool(gr.dtype_of(type_))
    )


def _is_turned(value: ir.Value) -> bool:
    """Whether it is an NCHW view of an NHWC tensor."""
    source = value.owner
    if not _is_image(value) or isinstance(source, ir.Block) or source.operation.name not in _VIEWS:
        return False
    image = ops.asarray(value)
    return image.transpose(TO_NHWC).is_contiguous and not image.is_contiguous


@gr.rewrite(root="tensor.concat")
def concat_in_nhwc(op: Any, rw: gr.Rewriter) -> None:
    if any(map(_is_turned, op.operands)):
        images = [ops.asarray(operand).transpose(TO_NHWC) for operand in op.operands]
        rw.replace(op, ops.concatenate(images, TO_NCHW[op.attributes["dim"].value]).transpose(TO_NCHW))


@gr.rewrite(root="linalg.generic")
def elementwise_in_nhwc(op: Any, rw: gr.Rewriter) -> None:
    *inputs, output = op.operands
    if len(op.results) != 1 or not _is_image(output) or not any(map(_is_turned, inputs)):
        return
    *maps, own = (attribute.value for attribute in op.attributes["indexing_maps"])
    same, body = ir.AffineMap.get_identity(4), op.regions[0].blocks[0]
    is_turned = [mapping == same and _is_turned(value) for value, mapping in zip(inputs, maps, strict=True)]
    is_plain = not any(len(inner.regions) for inner in body)
    if own != same or not any(is_turned) or not is_plain or any(True for _ in body.arguments[-1].uses):
        return

    turn = ir.AffineMap.get_permutation(TO_NCHW)
    images = [
        ops.asarray(value).transpose(TO_NHWC) if turned else None
        for value, turned in zip(inputs, is_turned, strict=True)
    ]
    values = [value if image is None else rw.value(image) for value, image in zip(inputs, images, strict=True)]
    maps = [
        same if turned else ir.AffineMap.get(4, 0, [index.compose(turn) for index in mapping.results])
        for mapping, turned in zip(maps, is_turned, strict=True)
    ]
    sizes = gr.shape_of(values[is_turned.index(True)])
    type_ = ir.RankedTensorType.get(values[is_turned.index(True)].type.shape, output.type.element_type)
    empty = ir.Operation.create("tensor.empty", [type_], [size.scalar for size in sizes if not isinstance(size, int)])
    new = op.operation.clone()
    for position, value in enumerate([*values, empty.result]):
        new.operands[position] = value
    new.attributes["indexing_maps"] = ir.ArrayAttr.get([ir.AffineMapAttr.get(each) for each in (*maps, same)])
    for inner in new.regions[0].blocks[0]:
        if inner.operation.name == "linalg.index":
            axis = inner.attributes["dim"]
            inner.attributes["dim"] = ir.IntegerAttr.get(axis.type, TO_NCHW[axis.value])
    new.results[0].set_type(type_)
    rw.replace(op, ops.asarray(new.results[0]).transpose(TO_NCHW))


RULES = (concat_in_nhwc, elementwise_in_nhwc)
