"""One step of an `ops` expression as linalg and tensor ops. The dialects' own builders take too long to import."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from iree.compiler import ir

from iree_graft._operands import static_sizes
from iree_graft._types import DType, boolean, i64, index
from iree_graft.ops._array import Array
from iree_graft.ops._extent import Extent, Sym
from iree_graft.ops._functions import arange
from iree_graft.ops._scalars import COMPARISONS, FUNCTIONS, identity

if TYPE_CHECKING:
    from iree_graft._build.builder import Builder

Body = Callable[..., Sequence[ir.Value]]


def create(name: str, types: Sequence[ir.Type], operands: Sequence[ir.Value] = (), /, **attributes: Any) -> Any:
    return ir.Operation.create(name, list(types), list(operands), attributes)


def _with_body(
    name: str, groups: Sequence[Sequence[ir.Value]], types: Any, arguments: Any, body: Body, /, **attributes: Any
) -> Any:
    if len(groups) > 1:
        attributes["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get([len(group) for group in groups])
    op = ir.Operation.create(name, types, [value for group in groups for value in group], attributes, regions=1)
    block = op.regions[0].blocks.append(*arguments)
    with ir.InsertionPoint(block):
        create(f"{name.partition('.')[0]}.yield", [], body(*block.arguments))
    return op.results


def _integer(number: int) -> ir.Attribute:
    return ir.IntegerAttr.get(i64.mlir, number)


def _number(builder: "Builder", number: Any, dtype: DType) -> ir.Value:
    if isinstance(number, Sym):
        return _cast(builder.size(number).scalar, index, dtype)  # type: ignore[union-attr]
    kind = ir.FloatAttr if dtype.is_float else ir.IntegerAttr
    if not dtype.is_float:
        number = (int(number) + 2 ** (dtype.bits - 1)) % 2**dtype.bits - 2 ** (dtype.bits - 1)
    return create("arith.constant", [dtype.mlir], value=kind.get(dtype.mlir, number)).result


def _cast(value: ir.Value, source: DType, dtype: DType) -> ir.Value:
    if source.mlir == dtype.mlir:
        return value
    if dtype is boolean:
        return _apply("!=", [value, _number(None, 0, source)], source)  # type: ignore[arg-type]
    if source is index or dtype is index:
        if source.is_float or dtype.is_float:
            return _cast(_cast(value, source, i64), i64, dtype)
        name = "index_cast"
    elif source.is_float and dtype.is_float:
        if source.bits == dtype.bits:
            return create("arith.truncf", [dtype.mlir], [create("arith.extf", [ir.F32Type.get()], [value]).result]).result
        name = "extf" if dtype.bits > source.bits else "truncf"
    elif source.is_float:
        name = "fptosi" if dtype.is_signed else "fptoui"
    elif dtype.is_float:
        name = "sitofp" if source.is_signed else "uitofp"
    else:
        name = "trunci" if dtype.bits < source.bits else "extsi" if source.is_signed else "extui"
    return create(f"arith.{name}", [dtype.mlir], [value]).result


def _apply(name: str, values: Sequence[ir.Value], dtype: DType) -> ir.Value:
    """`dtype` is that of the last operand."""
    if name in COMPARISONS:
        op, predicate = ("arith.cmpf", 1) if dtype.is_float else ("arith.cmpi", 2)
        return create(op, [boolean.mlir], values, predicate=_integer(COMPARISONS[name][predicate])).result  # type: ignore[arg-type]
    if name == "not" or (name == "negative" and not dtype.is_float):
        other = _number(None, name == "not", dtype)  # type: ignore[arg-type]
        return _apply("xor" if name == "not" else "subtract", [other, *values], dtype)
    op = FUNCTIONS[name].on_floats if dtype.is_float else FUNCTIONS[name].on_integers  # type: ignore[assignment]
    if op is None:
        raise TypeError(f"there is no {name} of {dtype}")
    return create(op, [dtype.mlir], values).result


def _empty(builder: "Builder", shape: Sequence[Extent], dtype: DType) -> ir.Value:
    return create("tensor.empty", [builder.type(shape, dtype)], builder.dynamic(shape)).result


def _generic(inputs: Sequence[ir.Value], output: ir.Value, maps: Sequence[Any], loops: int, body: Body) -> ir.Value:
    """A map has, for each axis, a loop's number, an expression, or None for 0. The output's comes last."""

    def expression(item: Any) -> Any:
        return ir.AffineConstantExpr.get(0) if item is None else ir.AffineDimExpr.get(item) if isinstance(item, int) else item

    kinds = ("parallel" if loop in maps[-1] else "reduction" for loop in range(loops))
    return _with_body(
        "linalg.generic",
        [inputs, [output]],
        [output.type],
        [getattr(value.type, "element_type", value.type) for value in (*inputs, output)],
        body,
        indexing_maps=ir.ArrayAttr.get([ir.AffineMapAttr.get(ir.AffineMap.get(loops, 0, [*map(expression, row)])) for row in maps]),
        iterator_types=ir.ArrayAttr.get([ir.Attribute.parse(f"#linalg.iterator_type<{kind}>") for kind in kinds]),
    )[0]


def _filled(builder: "Builder", number: Any, shape: Sequence[Extent], dtype: DType) -> ir.Value:
    scalar, empty = _number(builder, number, dtype), _empty(builder, shape, dtype)
    return _with_body("linalg.fill", [[scalar], [empty]], [empty.type], [scalar.type] * 2, lambda x, _: [x])[0]


def move(builder: "Builder", source: ir.Value, axes: Sequence[int | None], shape: Any, dtype: DType) -> ir.Value:
    """As `Array.placed`."""
    empty = _empty(builder, shape, dtype)
    if len(axes) == len(shape) and None not in axes:
        permutation = ir.DenseI64ArrayAttr.get([axes.index(axis) for axis in range(len(shape))])
        arguments = [[source, empty]], [empty.type], [dtype.mlir] * 2, lambda x, _: [x]
        return _with_body("linalg.transpose", *arguments, permutation=permutation)[0]
    return _generic([source], empty, [axes, range(len(shape))], len(shape), lambda x, _: [x])


def build(builder: "Builder", node: Array) -> ir.Value:
    return _BUILDERS[node.kind](builder, node)


def _elementwise(builder: "Builder", node: Array) -> ir.Value:
    loops = range(node.ndim)
    inputs, maps = [], []
    for operand in node.operands:
        source, axes = (operand.operands[0], operand.detail) if operand.kind == "axes" else (operand, loops)
        is_number = source.kind == "number"
        inputs.append(_number(builder, source.detail, source.dtype) if is_number else builder.value(source))
        maps.append(axes)

    def body(*values: ir.Value) -> list[ir.Value]:
        if node.kind == "arange":
            return [_cast(create("linalg.index", [index.mlir], dim=_integer(0)).result, index, node.dtype)]
        source = node.operands[-1].dtype
        return [_cast(values[0], source, node.dtype) if node.kind == "cast" else _apply(node.detail, values[:-1], source)]

    return _generic(inputs, _empty(builder, node.shape, node.dtype), [*maps, loops], node.ndim, body)


def _static(builder: "Builder", sizes: Sequence[Extent]) -> ir.Attribute:
    return ir.DenseI64ArrayAttr.get(static_sizes(builder.shape(sizes)))


def _slice(builder: "Builder", node: Array) -> ir.Value:
    starts, steps = zip(*node.detail, strict=True)
    groups = [[builder.value(node.operands[0])], builder.dynamic(starts), builder.dynamic(node.shape), []]
    return create(
        "tensor.extract_slice",
        [builder.type(node.shape, node.dtype)],
        [value for group in groups for value in group],
        static_offsets=_static(builder, starts),
        static_sizes=_static(builder, node.shape),
        static_strides=_static(builder, steps),
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([len(group) for group in groups]),
    ).result


def _pad(builder: "Builder", node: Array) -> ir.Value:
    (source,), (windows, fill) = node.operands, node.detail
    sides = [(0, 0)] * (source.ndim - len(windows)) + [(window.low, window.high) for window in windows]
    if all(pair == (0, 0) for pair in sides):
        return builder.value(source)
    low, high = zip(*sides, strict=True)
    value = _number(builder, fill, node.dtype)
    return _with_body(
        "tensor.pad",
        [[builder.value(source)], builder.dynamic(low), builder.dynamic(high)],
        [builder.type([size + sum(pair) for size, pair in zip(source.shape, sides, strict=True)], node.dtype)],
        [index.mlir] * source.ndim,
        lambda *_: [value],
        static_low=_static(builder, low),
        static_high=_static(builder, high),
    )[0]


def _reduce(builder: "Builder", node: Array) -> ir.Value:
    combiner, labels, kept = node.detail
    if combiner.startswith("arg"):
        return _position_of_best(builder, node)
    loops = list(dict.fromkeys([*kept, *(label for row in labels for label in row)]))
    sizes = {label: size for x, row in zip(node.operands, labels, strict=True) for label, size in zip(row, x.shape, strict=True) if size != 1}
    inputs, maps = [], []
    for operand, row in zip(node.operands, labels, strict=True):
        at: list[Any] = [None if size == 1 and label in sizes else loops.index(label) for label, size in zip(row, operand.shape, strict=True)]
        if operand.kind == "window":
            count, dim = len(operand.detail[0]), ir.AffineDimExpr.get
            pairs = zip(at[-2 * count : -count], at[-count:], operand.detail[0], strict=True)
            at[-2 * count :] = [dim(a) * window.stride + dim(b) * window.dilation for a, b, window in pairs]
        inputs.append(_pad(builder, operand) if operand.kind == "window" else builder.value(operand))
        maps.append(at)
    count = len(inputs)
    if node.operands[0].kind == "window" and count == 1:  # only this says how large a pool's window is
        inputs.append(_empty(builder, node.operands[0].shape[len(kept) :], node.dtype))
        maps.append([*range(len(kept), len(loops))])
    combiner = combiner.replace("peak", "maximum")

    def body(*values: ir.Value) -> list[ir.Value]:
        product = values[0]
        for value in values[1:count]:
            product = _apply("multiply", [product, value], node.dtype)
        return [_apply(combiner, [product, values[-1]], node.dtype)]

    start = _filled(builder, identity(combiner, node.dtype), node.shape, node.dtype)
    return _generic(inputs, start, [*maps, range(len(kept))], len(loops), body)


def _position_of_best(builder: "Builder", node: Array) -> ir.Value:
    (source,), (name, (labels,), kept) = node.operands, node.detail
    (axis,) = set(labels) - set(kept)
    starts = [_filled(builder, identity(name, source.dtype), node.shape, source.dtype), _filled(builder, 0, node.shape, node.dtype)]
    return _with_body(
        "iree_linalg_ext.arg_compare",
        [[builder.value(source)], [], starts[:1], starts[1:], []],
        [start.type for start in starts],
        [source.dtype.mlir] * 2,
        lambda a, b: [_apply("<", [b, a] if name == "argmax" else [a, b], source.dtype)],
        dimension=_integer(axis),
    )[1]


def _order(builder: "Builder", node: Array) -> ir.Value:
    (source,), (name, axis) = node.operands, node.detail
    dtype, shape = source.dtype, source.shape
    if name == "cumsum":
        starts = [_filled(builder, 0, sizes, dtype) for sizes in (shape, shape[:axis] + shape[axis + 1 :])]
        arguments = [[builder.value(source), *starts]], [start.type for start in starts], [dtype.mlir] * 2
        attributes = {"dimension": _integer(axis), "inclusive": ir.BoolAttr.get(True)}
        return _with_body("iree_linalg_ext.scan", *arguments, lambda *both: [_apply("add", both, dtype)], **attributes)[0]
    keys = [source, *[arange(shape[axis], node.dtype).placed([axis], shape)] * name.endswith("argsort")]

    def comes_first(a: ir.Value, b: ir.Value, *positions: ir.Value) -> list[ir.Value]:
        first = _apply("<=", [b, a] if name.startswith("descending") else [a, b], dtype)
        if positions:
            first = _apply("where", [_apply("==", [a, b], dtype), _apply("<", positions, node.dtype), first], boolean)
        return [first]

    outputs = [_empty(builder, shape, key.dtype) for key in keys]
    result = _with_body(
        "iree_linalg_ext.sort",
        [[builder.value(key) for key in keys], outputs],
        [output.type for output in outputs],
        [key.dtype.mlir for key in keys for _ in range(2)],
        comes_first,
        dimension=_integer(axis),
    )[len(keys) - 1]
    return builder.value(Array("input", (), result, shape, node.dtype)[tuple(map(slice, node.shape))])


def _concatenate(builder: "Builder", node: Array) -> ir.Value:
    values = [builder.value(operand) for operand in node.operands]
    return create("tensor.concat", [builder.type(node.shape, node.dtype)], values, dim=_integer(node.detail)).result


_BUILDERS: dict[str, Callable[["Builder", Array], ir.Value]] = {
    **dict.fromkeys(("map", "cast", "arange"), _elementwise),
    "number": lambda builder, node: _filled(builder, node.detail, (), node.dtype),
    "axes": lambda builder, node: move(builder, builder.value(node.operands[0]), node.detail, node.shape, node.dtype),
    "either": lambda builder, node: builder.value(node.operands[0]),
    "slice": _slice,
    "pad": _pad,
    "reduce": _reduce,
    "order": _order,
    "concatenate": _concatenate,
}
