"""A small transformer block through ONNX, against ONNX Runtime: the main job without its download."""

import subprocess

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from iree.compiler import ir
from onnx import helper, numpy_helper
from support import CPU_FLAGS, assert_close, random

import iree_graft as gr
from iree_graft._onnx import import_onnx

WIDTH, HIDDEN = 24, 52


def make_model(nodes, inputs, outputs, weights, opset):
    def declare(shapes):
        return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()]

    initializers = [numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "block", declare(inputs), declare(outputs), initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=7)


def node(kind, inputs, outputs, **attributes):
    return helper.make_node(kind, inputs.split(), outputs.split(), **attributes)


def block(batch, length):
    """Attention and a feed-forward layer, as exporters wrote them at opset 11."""
    nodes, weights = [], {"root2": 2**0.5, "one": 1, "half": 0.5}

    def linear(x, y, rows, columns):
        weights.update({f"{y}.w": random(rows, columns, seed=len(weights)) / rows**0.5, f"{y}.b": random(columns)})
        nodes.extend([node("MatMul", f"{x} {y}.w", f"{y}.p"), node("Add", f"{y}.b {y}.p", y)])

    for name in "qkv":
        linear("x", name, WIDTH, WIDTH)
    nodes += [
        node("Transpose", "k", "kt", perm=[0, 2, 1]),
        node("MatMul", "q kt", "scores"),
        node("Unsqueeze", "mask", "masks", axes=[1]),
        node("Add", "scores masks", "masked"),
        node("Softmax", "masked", "attention", axis=2),
        node("MatMul", "attention v", "mixed"),
    ]
    linear("mixed", "up", WIDTH, HIDDEN)
    nodes += [node("Div", "up root2", "a"), node("Erf", "a", "b"), node("Add", "b one", "c")]
    nodes += [node("Mul", "up c", "d"), node("Mul", "d half", "gelu")]
    linear("gelu", "down", HIDDEN, WIDTH)
    nodes.append(node("Add", "down x", "y"))
    shape = [batch, length, WIDTH]
    return make_model(nodes, {"x": shape, "mask": shape[:2]}, {"y": shape}, weights, opset=11)


def reference(model, *inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {spec.name: value for spec, value in zip(session.get_inputs(), inputs, strict=True)})


def through_the_tools(model, folder, import_flags, *flags):
    onnx.save(model, folder / "m.onnx")
    subprocess.run(["iree-import-onnx", "m.onnx", "-o", "m.mlir", *import_flags], cwd=folder, check=True)
    command = ["iree-compile", f"--iree-load-plugin={gr.plugin_path()}", "m.mlir", "-o", "m.vmfb", *CPU_FLAGS, *flags]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


INPUTS = random(2, 7, WIDTH), random(2, 7)


@pytest.mark.parametrize("sizes", [(2, 7), ("batch", "length")], ids=["static", "dynamic"])
def test_from_python(target, sizes):
    model = block(*sizes)
    module = gr.compile(model, target=target)
    assert module.report.matches("linear") == 5
    assert_close(module(*INPUTS), reference(model, *INPUTS)[0])
    assert model.opset_import[0].version == 11


def test_through_the_plugin_flag(tmp_path):
    model = block("batch", "length")
    done = through_the_tools(model, tmp_path, ["--opset-version=17"], "--graft-rules=fast", "--graft-require=linear")
    assert done.returncode == 0, done.stderr
    module = gr.load(tmp_path / "m.vmfb")
    assert_close(module(*INPUTS), reference(model, *INPUTS)[0])
    with pytest.raises(gr.SignatureError, match=r"expected block\(float32\[\?, \?, 24\], float32\[\?, \?\]\)"):
        module(*INPUTS[::-1])


def test_a_model_with_no_grafts_still_checks_its_arguments(tmp_path):
    onnx.save(make_model([node("Relu", "x", "y")], {"x": [3]}, {"y": [3]}, {}, 17), tmp_path / "m.onnx")
    module = gr.compile(tmp_path / "m.onnx")
    with pytest.raises(gr.SignatureError, match=r"expected block\(float32\[3\]\)"):
        module.main(random(4))
    module.save(tmp_path / "m.vmfb")  # stock IREE's bytes, which hold no signature
    with pytest.raises(gr.SignatureError, match="expected 3 but have 4"):
        gr.load(tmp_path / "m.vmfb")(random(4))


def test_the_plugin_takes_the_onnx_file_itself(tmp_path):
    model = block(2, 7)
    refused = through_the_tools(model, tmp_path, [], "--graft-rules=fast")
    assert refused.returncode == 1
    assert "--opset-version 17" in refused.stderr
    subprocess.run(
        ["graft", "compile", "m.onnx", "-o", "m.vmfb", "--graft-rules=fast", *CPU_FLAGS], cwd=tmp_path, check=True
    )
    assert_close(gr.load(tmp_path / "m.vmfb")(*INPUTS), reference(model, *INPUTS)[0])


def test_files_as_people_have_them(tmp_path):
    """External data, an unnamed graph, a local function, weights among the inputs, and sizes that are -1."""
    body = [node("MatMul", "a w", "p"), node("Relu", "p", "b")]
    function = helper.make_function("mine", "Layer", ["a", "w"], ["b"], body, [helper.make_opsetid("", 13)])
    nodes = [node("Layer", "input:0 w", "h", domain="mine"), node("Add", "h bias", "y")]
    inputs = {"input:0": ["batch", 40], "w": [40, 32], "bias": [-1, 32]}
    model = make_model(nodes, inputs, {"y": ["batch", 32]}, {"w": random(40, 32)}, 13)
    model.ir_version, model.graph.name = 8, ""
    model.functions.append(function)
    model.opset_import.append(helper.make_opsetid("mine", 1))
    x, bias = random(3, 40), random(3, 32)
    (path := tmp_path / "mes modèles/m.onnx").parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="poids.bin")

    module = gr.compile(path, sizes={"batch": 3, "bias": (3, 32)}, require="linear")
    assert_close(module(bias=bias, **{"input:0": x}), np.maximum(x @ random(40, 32), 0) + bias)
    assert "?" not in str(module.main.signature)
    for sizes, message in [
        ({"bach": 3}, "no size or input named 'bach'; did you mean 'batch'"),
        ({"batch": 3, "input:0": (2, 40)}, "batch is 3"),
        ({"bias": (3, 31)}, "that size is 32"),
        ({"bias": 3}, r"takes 2 size\(s\)"),
        ({"batch": -1}, "of 0 or more"),
    ]:
        with pytest.raises(gr.UsageError, match=message):
            gr.compile(path, sizes=sizes)
    with pytest.raises(gr.UsageError, match="pass the model's path"):
        gr.compile(onnx.load(path, load_external_data=False))

    (links := tmp_path / "snapshot").mkdir()
    for file in path.parent.iterdir():
        (links / file.name).symlink_to(file)
    with ir.Context() as context:
        assert random(40, 32).tobytes().hex() in str(import_onnx(links / "m.onnx", context)).lower()

    # A model must not make the compiler read files outside its folder.
    (path.parent / "poids.bin").rename(tmp_path / "private.bin")
    with pytest.raises(gr.UsageError, match=r"poids\.bin"):
        gr.compile(path)
    model.graph.initializer[0].external_data[0].value = "../private.bin"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(gr.UsageError, match="outside"):
        gr.compile(path)


def test_a_model_with_dynamic_sizes_is_one_submission(target):
    """IREE would end a command buffer at each check of a size. A transpose has two sizes that turn out to be one."""
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
      main (float[a, b] x, float[c, d] y, float[e, f] z) => (float[b, a] r) {
        p = MatMul(x, y)  s = Add(p, z)  n = Softmax(s)  q = MatMul(n, y)  m = Add(q, x)  r = Transpose(m) }""")
    submissions = []
    count = gr.ir_pass(on="stream.cmd.execute", phase="stream")(submissions.append)
    module = gr.compile(model, rules=["fast", count], target=target)
    assert len(submissions) == 1
    x, y = random(130, 67), random(67, 67) / 8
    powers = np.exp(x @ y + x)
    assert_close(module(x, y, x), (powers / powers.sum(1, keepdims=True) @ y + x).T)
    with pytest.raises(gr.DeviceError):
        module(x, y, x[1:])
