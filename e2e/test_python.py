"""`gr.compile`, `gr.load`, and calls with NumPy arrays."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from iree.compiler import ir
from support import assert_close, random

import iree_graft as gr
from iree_graft._race import Race

DOUBLE = """func.func @main(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %y = arith.addf %x, %x : tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}"""
MANY = """
util.global private mutable @state = dense<0.0> : tensor<2000000xf32>
func.func @same(%x: tensor<8192xf32>) -> (tensor<8192xf32>, tensor<8192xf32>) {
  return %x, %x : tensor<8192xf32>, tensor<8192xf32>
}
func.func @scalars(%a: f32, %b: i32, %c: i1, %d: i64) -> (f32, i32, i1, i64) {
  return %a, %b, %c, %d : f32, i32, i1, i64
}
func.func @kinds(%a: tensor<3xui8>, %b: tensor<i1>, %c: tensor<2xbf16>) -> (tensor<3xui8>, tensor<i1>, tensor<2xbf16>) {
  return %a, %b, %c : tensor<3xui8>, tensor<i1>, tensor<2xbf16>
}
func.func @save(%x: tensor<2000000xf32>) {
  %y = math.exp %x : tensor<2000000xf32>
  util.global.store %y, @state : tensor<2000000xf32>
  return
}
func.func @read() -> tensor<2000000xf32> {
  %x = util.global.load @state : tensor<2000000xf32>
  return %x : tensor<2000000xf32>
}"""


@pytest.fixture(scope="module")
def double(target):
    return gr.compile(DOUBLE, target=target)


@pytest.fixture(scope="module")
def many(target):
    return gr.compile(MANY, target=target)


def test_every_kind_of_model(tmp_path):
    module = ir.Module.parse(DOUBLE, ir.Context())
    before, bytecode = str(module), io.BytesIO()
    module.operation.write_bytecode(bytecode)
    (tmp_path / "m.mlir").write_text(DOUBLE)
    (tmp_path / "m.mlirbc").write_bytes(bytecode.getvalue())
    for model in (module, bytecode.getvalue(), tmp_path / "m.mlir", str(tmp_path / "m.mlirbc")):
        assert_close(gr.compile(model).main(random(3, 4)), 2 * random(3, 4))
    assert str(module) == before


def test_save_and_load_find_the_device(double, tmp_path):
    double.save(tmp_path / "m.vmfb")
    loaded = gr.load(tmp_path / "m.vmfb")
    (tmp_path / "m.vmfb").write_bytes(b"compiled anew")
    assert_close(loaded(random(3, 4)), 2 * random(3, 4))


def test_any_memory_layout(double):
    big = gr.empty((9, 8))
    big[:] = random(9, 8)
    frozen = gr.empty((3, 4))
    frozen[:] = 5
    frozen.flags.writeable = False
    for x in (big[:, ::2], big[:4].T, big.ravel()[4:68].reshape(16, 4), frozen, np.broadcast_to(big[0, :4], (7, 4))):
        np.testing.assert_array_equal(double(x), 2 * x)
    np.testing.assert_array_equal(double([[1, 2, 3, 4.5]]), [[2, 4, 6, 9]])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([random(3, 5)], "argument 0 is float32[3, 5]"),
        ([random(12)], "argument 0 is float32[12]"),
        ([np.zeros((3, 4))], "argument 0 is float64[3, 4]"),
        ([np.zeros((3, 4), ">f4")], "argument 0 is >f4[3, 4]"),
        (["text"], "argument 0 is <U4[]"),
        ([], "got 0 argument(s)"),
    ],
)
def test_a_wrong_argument_shows_the_signature(double, arguments, cause):
    with pytest.raises(gr.SignatureError) as caught:
        double(*arguments)
    assert str(caught.value) == f"{cause}; expected main(float32[?, 4]) -> float32[?, 4]"


def test_scalars_and_element_types(many):
    assert many.scalars(1.5, -7, True, 2**40) == (1.5, -7, True, 2**40)
    assert many.scalars(2, np.int32(3), False, 0)[:2] == (2.0, 3)
    for wrong in [(0, 2**40, True, 0), (0, 1.5, True, 0)]:
        with pytest.raises(gr.SignatureError, match="argument 1"):
            many.scalars(*wrong)
    given = np.uint8([0, 200, 255]), np.array(True), random(2, dtype=gr.bf16.numpy)
    for result, expected in zip(many.kinds(*given), given, strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_small_static_calls_again_and_by_name():
    module = gr.compile(
        """module attributes {graft.input_names = ["self", "a \\22b\\22"]} {
          func.func @main(%x: tensor<2x3xi32>, %y: tensor<2x3xi32>) -> tensor<2x3xi32> {
            %z = arith.subi %x, %y : tensor<2x3xi32>
            return %z : tensor<2x3xi32>
          }
        }"""
    )
    x, y = random(2, 2, 3, dtype=np.int32)
    results = [module(x, y), module(y, x), module(x[::-1], y.tolist()), module(**{'a "b"': x, "self": y})]
    np.testing.assert_array_equal(results, [x - y, y - x, x[::-1] - y, y - x])
    for arguments, named, cause in [
        ((x, y.T), {}, r"argument 1 is int32\[3, 2\]"),
        ((x,), {"self": y}, "two values for 'self'"),
        ((x,), {"mask": y}, "no input 'mask'"),
        ((), {"self": y}, "is missing"),
    ]:
        with pytest.raises(gr.SignatureError, match=cause):
            module(*arguments, **named)


def test_results_are_the_callers_own(many):
    x = gr.empty(8192)
    x[:] = 1
    first, second = many.same(x)
    first += 1
    x += 5
    assert (first[0], second[0]) == (2, 1)
    many.read()[:] = -1
    assert many.read().min() >= 0


def test_arguments_that_iree_updates_in_place_stay_as_they_were(tmp_path):
    text = """func.func @insert(%x: T, %piece: tensor<1x128xf32>) -> T {
      %y = tensor.insert_slice %piece into %x[3, 0] [1, 128] [1, 1] : tensor<1x128xf32> into T
      return %y : T
    }
    func.func @accumulate(%x: T, %total: T) -> T {
      %y = linalg.matmul ins(%x, %x : T, T) outs(%total : T) -> T
      return %y : T
    }""".replace("T", "tensor<128x128xf32>")
    gr.compile(text).save(tmp_path / "grafted.vmfb")
    x, total = gr.empty((128, 128)), gr.empty((128, 128))
    x[:], total[:] = 1, 2
    for module in (gr.compile(text, rules=[]), gr.load(tmp_path / "grafted.vmfb")):
        assert module.accumulate.signature.inputs[0].read_only
        assert module.insert(x, total[:1]).sum() == 129 * 128
        assert (module.accumulate(x, total) == 130).all()
        assert (x == 1).all() and (total == 2).all()


def test_an_input_can_be_reused_as_soon_as_the_call_returns(many):
    x = gr.empty(2_000_000)
    for _ in range(5):
        x[:] = 0
        assert many["save"](x) is None
        x[::-1] = 9
        assert_close(many.read(), np.ones(len(x)))


def test_calls_from_several_threads(double):
    with ThreadPoolExecutor(4) as pool:
        for rows, result in enumerate(pool.map(lambda rows: double(random(rows, 4)), range(1, 100)), 1):
            np.testing.assert_array_equal(result, 2 * random(rows, 4))


@pytest.mark.parametrize(
    ("workers", "inline", "wins"), [(30, 15, True), (100, 150, False), (150, 5000, False), (900, 1, False)]
)
def test_the_race_keeps_the_faster_way(workers, inline, wins):
    race, lost = Race(), 0
    for call in range(40):
        lost += max(inline - workers, 0) * race.is_inline
        if race.is_on:
            race.note((inline if race.is_inline else workers) * 1e-6 + 0.01 * (call in (0, 9)))  # cold calls
    assert (race.is_on, race.is_inline) == (False, wins)
    assert lost < 10_000


def test_short_calls_give_the_same_on_the_calling_thread(monkeypatch):
    monkeypatch.setattr("iree_graft._race._SHORT", 1.0)
    module = gr.compile(DOUBLE.replace("?", "2048"))
    x = gr.empty((2048, 4))
    state, expected = module.to_device(random(2048, 4)), random(2048, 4)
    for call in range(12):  # arrays pass from one way to the other
        x[...] = call
        np.testing.assert_array_equal(module(x), 2 * x)
        state, expected = module.main.on_device(state), 2 * expected
        np.testing.assert_array_equal(state, expected)
    assert "inline_context" in vars(module._session)


def test_a_lost_device_is_not_used_again(vulkan, tmp_path):
    module, x = gr.compile(DOUBLE, target=vulkan), random(3, 4)
    module.save(tmp_path / "m.vmfb")
    device, _, lock = module._session.start()

    def invoke(*buffers):
        del buffers  # they must not outlive the device
        raise RuntimeError("DATA_LOSS; VK_ERROR_DEVICE_LOST")

    module._session._started = device, SimpleNamespace(invoke=invoke), lock
    with pytest.raises(gr.DeviceError, match="load the module again"):
        module(x)
    again = gr.load(tmp_path / "m.vmfb")
    assert again._session.start()[0].hal is not device.hal
    np.testing.assert_array_equal(again(x), 2 * x)


def test_short_calls_keep_one_state(monkeypatch):
    monkeypatch.setattr("iree_graft._race._SHORT", 1.0)
    module = gr.compile("""util.global private mutable @sum = dense<0> : tensor<1xi32>
      func.func @main(%x: tensor<1xi32>) -> tensor<1xi32> {
        %old = util.global.load @sum : tensor<1xi32>
        %new = arith.addi %old, %x : tensor<1xi32>
        util.global.store %new, @sum : tensor<1xi32>
        return %new : tensor<1xi32>
      }""")
    assert [module([1])[0] for _ in range(30)] == list(range(1, 31))


def peak_megabytes(body):
    """How much a script's peak memory grows after `body` has set `before`."""
    script = f"""
import re, numpy as np, iree_graft as gr
def peak(): return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) // 1024
{body}
print(peak() - before)"""
    return int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, timeout=300).stdout)


def test_an_aligned_input_is_not_copied():
    body = """
m = gr.compile('''func.func @main(%x: tensor<?xf32>) -> tensor<4xf32> {
  %y = tensor.extract_slice %x[8] [4] [1] : tensor<?xf32> to tensor<4xf32>
  return %y : tensor<4xf32> }''')
x = gr.empty(50_000_001)
x[:] = 1
m(x[:64])
before = peak()
m(x[START:])"""
    assert peak_megabytes(body.replace("START", "0")) < 50
    assert peak_megabytes(body.replace("START", "1")) > 150  # so the measure can tell


def test_a_compile_gives_its_memory_back():
    body = """
text = f'''func.func @main(%x: tensor<4x2048xf32>, %c: tensor<4x2048xf32>) -> tensor<4x2048xf32> {{
  %w = arith.constant dense<"0x{np.arange(2048 * 2048, dtype="f4").tobytes().hex()}"> : tensor<2048x2048xf32>
  %y = linalg.matmul ins(%x, %w : tensor<4x2048xf32>, tensor<2048x2048xf32>)
    outs(%c : tensor<4x2048xf32>) -> tensor<4x2048xf32>
  return %y : tensor<4x2048xf32> }}'''
for count in range(10):
    gr.compile(text, require="linear")(*np.ones((2, 4, 2048), "f4"))
    if count == 2:
        before = peak()"""
    assert peak_megabytes(body) < 80  # seven more copies of the weights would be 112


def test_errors(tmp_path, many):
    (tmp_path / "junk.vmfb").write_bytes(b"junk" * 50)
    (tmp_path / "junk.onnx").write_bytes(b"junk" * 50)
    for action, kind, message in [
        (lambda: gr.compile("func.func @f() { oops }"), gr.CompileError, r"model\.mlir:1:18.*oops"),
        (lambda: gr.compile(tmp_path / "missing.mlir"), gr.UsageError, "missing.mlir"),
        (lambda: gr.compile(tmp_path / "junk.onnx"), gr.UsageError, "cannot import .*junk.onnx"),
        (lambda: gr.compile(42), gr.UsageError, "not int"),
        (lambda: gr.compile(DOUBLE, target="cuda"), gr.UsageError, "'cpu' or 'vulkan'"),
        (lambda: gr.compile(DOUBLE, flags=["--no-such-flag"]), gr.UsageError, "no-such-flag"),
        (lambda: gr.compile(DOUBLE, rules=[print]), gr.UsageError, "is not a rule"),
        (lambda: gr.compile(DOUBLE, device="nowhere")(random(1, 4)), gr.DeviceError, "cannot open the device"),
        (lambda: gr.load(tmp_path / "junk.vmfb"), gr.UsageError, "is not a module"),
        (lambda: gr.load(tmp_path / "missing.vmfb"), gr.UsageError, "No such file"),
        (lambda: many(), gr.SignatureError, "name the function"),
        (lambda: many.nothing, AttributeError, "the module has same, scalars"),
    ]:
        with pytest.raises(kind, match=message):
            action()
