"""Single operations as ONNX models, so that IREE and ONNX Runtime get the same program."""

import math
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import numpy_helper, parser

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Op:
    kind: str
    sizes: Shape
    body: str  # in ONNX's text format; it defines y
    arguments: dict[str, Shape]
    result: Shape
    weights: dict[str, Shape] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return "-".join([*self.kind.replace(",", "").split(), "x".join(map(str, self.sizes))])

    @property
    def title(self) -> str:
        return f"{self.kind}: {' x '.join(map(str, self.sizes))}"

    def inputs(self) -> list[np.ndarray]:
        generator = np.random.default_rng(0)
        return [generator.standard_normal(shape, np.float32) for shape in self.arguments.values()]

    def model(self) -> onnx.ModelProto:
        arguments = ", ".join(f"float{list(shape)} {name}" for name, shape in self.arguments.items())
        header = '<ir_version: 8, opset_import: ["": 17]>'
        model = parser.parse_model(f"{header} main ({arguments}) => (float{list(self.result)} y) {{ {self.body} }}")
        generator = np.random.default_rng(1)
        for name, shape in self.weights.items():
            model.graph.initializer.append(numpy_helper.from_array(generator.standard_normal(shape, np.float32), name))
        return model


def matmul(rows: int, depth: int, columns: int, *, constant: bool, transposed: bool = False, batch: Shape = ()) -> Op:
    x, w = {"x": (*batch, rows, depth)}, {"w": (*batch, columns, depth) if transposed else (*batch, depth, columns)}
    body = "t = Transpose <perm = [1, 0]> (w) y = MatMul(x, t)" if transposed else "y = MatMul(x, w)"
    kind = f"matmul, {'transposed ' * transposed}{'constant' if constant else 'argument'}"
    operands, weights = (x, w) if constant else (x | w, {})
    return Op(kind, (*batch, rows, depth, columns), body, operands, (*batch, rows, columns), weights)


def attention(batch: int, heads: int, queries: int, keys: int, width: int) -> Op:
    body = f"""t = Transpose <perm = [0, 1, 3, 2]> (k) s = MatMul(q, t)
        c = Constant <value = float {{{1 / math.sqrt(width)}}}> () u = Mul(s, c) p = Softmax(u) y = MatMul(p, v)"""
    q, k = (batch, heads, queries, width), (batch, heads, keys, width)
    return Op("attention", (batch, heads, queries, keys, width), body, {"q": q, "k": k, "v": k}, q)


def softmax(*shape: int) -> Op:
    return Op("softmax", shape, "y = Softmax(x)", {"x": shape}, shape)


def layer_norm(*shape: int) -> Op:
    weights = dict.fromkeys("gb", shape[-1:])
    return Op("layer norm", shape, "y = LayerNormalization(x, g, b)", {"x": shape}, shape, weights)


def top_k(rows: int, length: int, k: int) -> Op:
    body = f"k = Constant <value = int64[1] {{{k}}}> () y, positions = TopK(x, k)"
    return Op("sort" if k == length else f"top-{k}", (rows, length), body, {"x": (rows, length)}, (rows, k))


def cumsum(*shape: int) -> Op:
    body = f"axis = Constant <value = int64 {{{len(shape) - 1}}}> () y = CumSum(x, axis)"
    return Op("cumsum", shape, body, {"x": shape}, shape)


def conv(channels: int, filters: int, size: int, window: int, stride: int) -> Op:
    body = f"y = Conv <pads = {[window // 2] * 4}, strides = {[stride] * 2}> (x, w)"
    x, w = {"x": (1, channels, size, size)}, {"w": (filters, channels, window, window)}
    result = (1, filters, *[(size - 1) // stride + 1] * 2)
    return Op(f"conv {window}x{window} stride {stride}", (channels, filters, size, size), body, x, result, w)


SWEEP = [
    matmul(7, 13, 5, constant=False),
    matmul(3, 1001, 2999, constant=True),
    matmul(5, 2051, 1027, constant=False, transposed=True),
    matmul(777, 1031, 259, constant=True),
    matmul(1531, 2047, 1029, constant=False),
    matmul(67, 45, 91, constant=False, batch=(37,)),
    attention(3, 5, 37, 37, 24),
    attention(1, 7, 1, 3001, 80),
    attention(2, 3, 1111, 901, 40),
    softmax(1237, 333),
    layer_norm(999, 1111),
    top_k(19, 7001, 7),
    cumsum(301, 3001),
    conv(19, 45, 71, 3, 1),
    conv(35, 77, 39, 5, 2),
]
