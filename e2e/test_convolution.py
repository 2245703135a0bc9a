"""The `fast` pack's convolutions and pools, against ONNX Runtime. Many layers share a module, to share its compile."""

import math
from dataclasses import dataclass, field

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper, shape_inference
from support import assert_close, random

import iree_graft as gr
from graft_patterns import conv


@dataclass
class Graph:
    nodes: list = field(default_factory=list)
    weights: list = field(default_factory=list)
    inputs: dict = field(default_factory=dict)  # the declared shape and an example of each

    def input(self, *shape, dynamic=()):
        name = f"x{len(self.inputs)}"
        declared = [f"{name}_{axis}" if axis in dynamic else size for axis, size in enumerate(shape)]
        self.inputs[name] = declared, random(*shape, seed=len(self.inputs))
        return name

    def weight(self, array):
        self.weights.append(numpy_helper.from_array(array.astype(np.float32), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def op(self, kind, *operands, **attributes):
        self.nodes.append(helper.make_node(kind, operands, [f"y{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def conv(self, x, *shape, **attributes):
        w = random(*shape, seed=len(self.weights)) / math.sqrt(math.prod(shape[1:]))
        return self.op("Conv", x, self.weight(w), self.weight(random(shape[0])), **attributes)

    def model(self, *results):
        inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, s) for name, (s, _) in self.inputs.items()]
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in results]
        graph = helper.make_graph(self.nodes, "main", inputs, outputs, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return shape_inference.infer_shapes(model)

    @property
    def examples(self):
        return [example for _, example in self.inputs.values()]


def check(graph, results, flags=(), tolerance=2e-5):
    """Compile the graph, compare each result, and return the module."""
    model = graph.model(*results)
    module = gr.compile(model, flags=flags)
    compare(module, model, graph.examples, tolerance)
    return module


def compare(module, model, arguments, tolerance=2e-5):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = session.run(None, {spec.name: x for spec, x in zip(model.graph.input, arguments, strict=True)})
    actual = module(*arguments)
    for got, wanted in zip(actual if len(expected) > 1 else [actual], expected, strict=True):
        assert_close(got, wanted, tolerance)


def calls(module, kernel):
    return sum(entry.calls for entry in module.report.kernels if entry.name == kernel)


def layers(graph, cases):
    return [graph.conv(graph.input(*x), *w, **attributes) for x, w, attributes in cases]


def test_direct():
    cases = [
        ((1, 3, 23, 20), (16, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),  # a stem
        ((2, 3, 32, 48), (40, 3, 16, 16), {"strides": [16, 16]}),  # patches
        ((1, 1100, 7, 7), (70, 1100, 1, 1), {}),  # several bands, and both heights of tile
        ((3, 9, 5, 6), (1, 9, 1, 1), {"strides": [2, 3], "pads": [0, 2, 1, 0]}),
        ((2, 11, 13, 9), (21, 11, 2, 3), {"dilations": [3, 2], "pads": [1, 0, 4, 5]}),
        ((2, 12, 9, 8), (15, 4, 3, 3), {"group": 3, "pads": [1, 1, 1, 1], "strides": [1, 2]}),
        ((1, 6, 9, 8), (12, 1, 3, 2), {"group": 6}),  # two filters for each channel
        ((1, 5, 4500), (19, 5, 4), {"strides": [3], "pads": [2, 1]}),
    ]
    graph = Graph()
    assert calls(check(graph, layers(graph, cases)), "convolve") == len(cases)


def test_winograd():
    cases = [
        ((1, 64, 30, 27), (64, 64, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((3, 75, 17, 18), (61, 75, 3, 3), {"pads": [0, 2, 3, 0]}),
        ((1, 160, 47, 48), (160, 160, 3, 3), {"pads": [1, 1, 1, 1], "strides": [2, 2]}),
        ((1, 48, 25, 24), (64, 48, 5, 5), {"pads": [2, 2, 2, 2]}),
        ((2, 128, 301), (192, 128, 3), {"pads": [1, 1]}),
    ]
    graph = Graph()
    assert calls(check(graph, layers(graph, cases)), "winograd_output") == len(cases)


def test_depthwise():
    cases = [
        ((2, 20, 11, 17), (20, 1, 3, 3), {"group": 20, "pads": [1, 1, 1, 1]}),
        ((1, 270, 12, 21), (270, 1, 5, 5), {"group": 270, "pads": [1, 1, 2, 2], "strides": [2, 2]}),
        ((1, 3, 9, 4), (3, 1, 2, 3), {"group": 3, "pads": [0, 6, 5, 7], "dilations": [2, 3]}),
        ((2, 16, 45), (16, 1, 31), {"group": 16, "pads": [15, 15]}),
    ]
    graph = Graph()
    assert calls(check(graph, layers(graph, cases)), "depthwise") == len(cases)


def test_few_filters_run_along_rows():
    cases = [
        ((2, 5, 6, 75), (5, 1, 3, 3), {"group": 5, "pads": [1, 1, 2, 2], "strides": [2, 1]}),
        ((1, 6, 9, 43), (6, 3, 2, 4), {"group": 2, "dilations": [3, 2]}),
        ((2, 1, 700), (1, 1, 40), {"pads": [39, 0]}),
    ]
    graph = Graph()
    assert calls(check(graph, layers(graph, cases)), "convolve_planes") == len(cases)


def test_pools():
    graph = Graph()
    x = graph.conv(graph.input(2, 4, 15, 22), 13, 4, 1, 1)
    results = [
        graph.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]),
        graph.op("MaxPool", x, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
        graph.op("MaxPool", x, kernel_shape=[2, 9], dilations=[3, 1]),
        graph.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2]),
        graph.op("AveragePool", x, kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1),
        graph.op("AveragePool", x, kernel_shape=[4, 3], pads=[2, 1, 0, 1]),  # its divisor depends on the position
        graph.op("GlobalAveragePool", x),
        graph.op("ReduceMean", x, axes=[2, 3], keepdims=0),
    ]
    module = check(graph, results)
    assert (calls(module, "pool"), calls(module, "sum_pixels")) == (6, 2)


def network(graph, x):
    """A stem, a pool, a residual block, squeeze and excite, two branches, and a mean."""
    x = graph.op("Relu", graph.conv(x, 32, 3, 3, 3, pads=[1, 1, 1, 1]))
    x = graph.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
    statistics = [graph.weight(abs(random(32, seed=seed)) + 0.5) for seed in range(4)]
    y = graph.op("BatchNormalization", graph.conv(x, 32, 32, 3, 3, pads=[1, 1, 1, 1]), *statistics)
    x = graph.op("Relu", graph.op("Add", y, x))
    gate = graph.op("Sigmoid", graph.conv(graph.op("ReduceMean", x, axes=[2, 3]), 32, 32, 1, 1))
    x = graph.op("Mul", x, gate)
    branches = graph.conv(x, 32, 1, 3, 3, group=32, pads=[1, 1, 1, 1]), graph.conv(x, 10, 32, 1, 1)
    x = graph.conv(graph.op("Concat", *branches, axis=1), 7, 42, 2, 2, strides=[2, 2], pads=[1, 1, 0, 0])
    return graph.op("ReduceMean", x, axes=[2, 3], keepdims=0)


def test_channels_stay_innermost():
    graph, names = Graph(), []

    @gr.ir_pass(on="flow.dispatch", phase="flow")
    def collect(op):
        names.append(str(op.attributes["entry_points"]))

    model = graph.model(network(graph, graph.input(1, 3, 60, 52)))
    module = gr.compile(model, rules=["fast", collect])
    compare(module, model, graph.examples)
    assert calls(module, "winograd_output") == 1
    assert calls(module, "pad_image") == 2  # for the two direct layers that pad
    # What is left to IREE: the gate's product, and a copy for each branch.
    assert len([name for name in names if "graft_" not in name]) == 3
    assert not any("transpose" in name for name in names)


def test_dynamic_sizes():
    graph = Graph()
    model = graph.model(network(graph, graph.input(1, 3, 8, 8, dynamic=(0, 2, 3))))
    module = gr.compile(model)
    assert module.report.matches("conv") == 6
    assert calls(module, "winograd_output") == calls(module, "pool") == 1
    for batch, height, width in [(1, 1, 1), (1, 2, 9), (5, 7, 3), (2, 33, 70), (3, 41, 18)]:
        compare(module, model, [random(batch, 3, height, width)])


def test_weights_as_arguments():
    graph = Graph()
    x = graph.input(12, 32, 40, 17)
    results = [
        graph.op("Conv", x, graph.input(40, 32, 3, 3)),
        graph.op("Conv", x, graph.input(20, 16, 1, 2), group=2),
        graph.op("Conv", x, graph.input(32, 1, 3, 3), group=32),
    ]
    module = check(graph, results)
    assert [calls(module, kernel) for kernel in ("winograd_output", "convolve", "depthwise")] == [1, 1, 1]


def test_each_kernel_is_verified():
    plain = {"T": gr.f32, "N": 1, "G": 1, "KH": 3, "KW": 3, "SH": 1, "SW": 1, "DH": 1, "DW": 1}
    at = [
        plain | {"C": 64, "F": 50, "H": 22, "W": 21},
        plain | {"C": 5, "F": 9, "H": 7, "W": 6, "T": gr.bf16},
        plain | {"G": 11, "C": 1, "F": 1, "H": 7, "W": 6, "T": gr.f16},
        plain | {"C": 2, "F": 2, "H": 5, "W": 90},
    ]
    (result,) = gr.verify(conv.conv, target="cpu", at=at, constants=["w"], effort=0).checks
    assert {"winograd_output", "convolve", "depthwise", "convolve_planes"} <= set(result.kernels)
