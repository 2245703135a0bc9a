"""Real models' operators on Vulkan against ONNX Runtime: python e2e/vulkan/model_operators.py RULES [flags].

RULES is `fast` or `none`.
"""

import re
import sys

import numpy as np
import onnx
import onnxruntime

import iree_graft as gr

BATCH = 8
INPUTS = {
    "image": ("float", 1, 12, 17, 23),
    "square": ("float", 2, 16, 32, 32),
    "tokens": ("float", 2, 37, 96),
    "even": ("float", 2, 64, 128),
    "logits": ("float", 3, 101),
    "dense": ("float", 8, 12, 3, 3),
    "each": ("float", 12, 1, 3, 3),
    "each5": ("float", 16, 1, 5, 5),
    "grouped": ("float", 8, 4, 3, 3),
    "point": ("float", 24, 16, 1, 1),
    "up": ("float", 12, 5, 2, 2),
    "line": ("float", 6, 37, 3),
    "weight": ("float", 96, 50),
    "c12": ("float", 12),
    "c16": ("float", 16),
    "c96": ("float", 96),
    "c128": ("float", 128),
    "ids": ("int64", 2, 37),
}
CONSTANTS = """int64[1] a0 = {0}, int64[1] a1 = {1}, int64[1] a2 = {2}, int64[2] a23 = {2, 3}, int64[1] k5 = {5},
    int64[1] end = {1000}, int64 one = {1}, int64 two = {2}, float zero = {0}, float half = {0.5}, float three = {3},
    int64[8] pads = {0, 0, 1, 2, 0, 0, 2, 1}, float[4] twice = {1, 1, 2, 2}, int64[3] tiles = {1, 2, 1},
    int64[4] heads = {2, 37, 4, 24}, float step = {0.05}, int8 centre = {3}"""
# Each defines `y`; `t`, `u` and `v` are its own.
OPERATORS = """
y = Conv <pads = [1, 1, 1, 1]> (image, dense)
y = Conv <strides = [2, 2], dilations = [2, 1]> (image, dense)
y = Conv <pads = [1, 1, 1, 1], group = 12> (image, each, c12)
t = Conv <pads = [2, 2, 2, 2], group = 16, strides = [2, 2]> (square, each5) y = HardSwish(t)
y = Conv <group = 4> (square, grouped)
t = Conv(square, point) y = Relu(t)
y = Conv <pads = [1, 1], strides = [2]> (tokens, line)
y = ConvTranspose <strides = [2, 2]> (image, up)
y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (image)
y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (square)
y = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (image)
t = GlobalAveragePool(square) u = Sigmoid(t) y = Mul(square, u)
t = Abs(c12) y = BatchNormalization(image, c12, c12, c12, t)
y = InstanceNormalization(square, c16, c16)
y = LayerNormalization(tokens, c96, c96)
y = LayerNormalization(even, c128, c128)
y = Softmax(tokens)
y = Softmax(even)
y = Softmax <axis = 1> (even)
y = Softmax <axis = 1> (image)
y = LogSoftmax(logits)
t = ReduceMean <axes = [1]> (square) u = Sub(square, t) v = ReduceL2 <axes = [1]> (u) y = Div(u, v)
t = ReduceMax <axes = [0, 2]> (even) y = Sub(even, t)
y = ReduceSum(square, a23)
y = ArgMax <axis = 1> (logits)
y = ArgMin <axis = 1> (even)
t, y = TopK(logits, k5)
y = CumSum(tokens, one)
y = CumSum(ids, one)
y = MatMul(tokens, weight)
t = Transpose <perm = [0, 2, 1]> (even) u = MatMul(even, t) v = Softmax(u) y = MatMul(v, even)
t = Reshape(tokens, heads) y = Transpose <perm = [0, 2, 1, 3]> (t)
y = Gather(weight, ids)
t = Unsqueeze(ids, a2) y = GatherElements <axis = 2> (tokens, t)
t = Greater(ids, two) u = Unsqueeze(t, a2) y = Where(u, tokens, zero)
t = Greater(logits, zero) u = Less(logits, half) y = And(t, u)
y = Trilu(even)
y = Concat <axis = 1> (tokens, tokens)
y = Slice(image, a1, end, a2, a2)
y = Pad(image, pads)
y = Pad <mode = "reflect"> (image, pads)
y = Resize <mode = "nearest", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (image, , twice)
y = Resize <mode = "linear"> (image, , twice)
y = Tile(tokens, tiles)
y = Erf(tokens)
t = Mul(tokens, tokens) u = Mul(t, t) y = Tanh(u)
y = Pow(tokens, three)
t = Abs(tokens) y = Pow(t, half)
y = Softplus(tokens)
t = Cos(tokens) y = Sin(t)
y = Round(tokens)
y = Sign(tokens)
t = Neg(ids) y = Mod(t, k5)
t = Neg(ids) y = Div(t, k5)
t = QuantizeLinear(logits, step, centre) y = DequantizeLinear(t, step, centre)
t = Cast <to = 10> (logits) y = Cast <to = 1> (t)
""".strip().splitlines()


def model_of(operators):
    body = " ".join(re.sub(r"\b([tuvy])\b", rf"\g<1>{n}", text) for n, text in enumerate(operators))
    used = {name: spec for name, spec in INPUTS.items() if re.search(rf"\b{name}\b", body)}
    inputs = ", ".join(f"{kind}{shape} {name}" for name, (kind, *shape) in used.items())
    header = '<ir_version: 8, opset_import: ["": 17]>'
    model = onnx.parser.parse_model(f"{header} main ({inputs}) => () <{CONSTANTS}> {{ {body} }}")
    found = {value.name: value for value in onnx.shape_inference.infer_shapes(model).graph.value_info}
    model.graph.output.extend(found[f"y{n}"] for n in range(len(operators)))
    random = np.random.default_rng(0)
    return model, {
        name: random.standard_normal(shape, np.float32) if kind == "float" else random.integers(0, 96, shape)
        for name, (kind, *shape) in used.items()
    }


def faults(operators, rules=(), flags=()):
    model, inputs = model_of(operators)
    try:
        found = gr.compile(model, rules=list(rules), target="vulkan", flags=flags)(**inputs)
    except gr.GraftError as error:
        if len(operators) == 1:
            return {operators[0]: str(error).splitlines()[0][:300]}
        half = len(operators) // 2
        return faults(operators[:half], rules, flags) | faults(operators[half:], rules, flags)
    onnxruntime.set_default_logger_severity(3)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    return {
        text: "wrong"
        for text, ours, theirs in zip(operators, found if len(operators) > 1 else [found], expected, strict=True)
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=0, atol=1e-5 * np.abs(theirs * 1.0).max())
    }


if __name__ == "__main__":
    count = 0
    for start in range(0, len(OPERATORS), BATCH):
        for text, fault in faults(OPERATORS[start : start + BATCH], {sys.argv[1]} - {"none"}, sys.argv[2:]).items():
            count += 1
            print(f"{text}\n  {fault}", flush=True)
    print(f"{count} of {len(OPERATORS)} operators fail")
    sys.exit(bool(count))
