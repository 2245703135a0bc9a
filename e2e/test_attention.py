"""The `attention` rule of `fast`, against NumPy."""

import dataclasses
import itertools

import numpy as np
import onnx
import pytest
from support import assert_close, random

import iree_graft as gr


@dataclasses.dataclass(frozen=True)
class Case:
    """One call of torch's `scaled_dot_product_attention`. `mask` has a letter for each axis that the mask varies in."""

    batch: int = 2
    heads: int = 2
    group: int = 1
    queries: int = 37
    keys: int = 203
    width: int = 24
    value_width: int = 24
    mask: str = ""
    boolean: bool = False
    causal: bool = False
    dynamic: str = ""  # the sizes that the program leaves open
    element: str = "f32"

    def axes(self):
        axes = ["bhsd", "bktd", "bkte"]
        return [*axes, "".join(axis if axis in self.mask else "1" for axis in "bhst")] if self.mask else axes

    def shape(self, axes, hidden=""):
        sizes = (self.batch, self.heads * self.group, self.heads, self.queries, self.keys, self.width, self.value_width)
        sizes = dict(zip("bhkstde1", (*sizes, 1), strict=True))
        return ["?" if axis in hidden else sizes[axis] for axis in axes]

    def program(self, name):
        def kind(axes, element):
            return f"!torch.vtensor<[{','.join(map(str, self.shape(axes, self.dynamic)))}],{element}>"

        elements = [*[self.element] * 3, "i1" if self.boolean else self.element]
        types, result = list(map(kind, self.axes(), elements)), kind("bhse", self.element)
        parameters = ", ".join(f"%{name}: {type_}" for name, type_ in zip("qkvm", types, strict=False))
        return f"""
        func.func @{name}({parameters}) -> {result} {{
          %none = torch.constant.none
          %dropout = torch.constant.float 0.0
          %causal = torch.constant.bool {str(self.causal).lower()}
          %grouped = torch.constant.bool {str(self.group > 1).lower()}
          %y = torch.aten.scaled_dot_product_attention %q, %k, %v, {"%m" if self.mask else "%none"}, %dropout, %causal,
            %none, %grouped : {", ".join(types)}{"" if self.mask else ", !torch.none"}, !torch.float, !torch.bool,
            !torch.none, !torch.bool -> {result}
          return %y : {result}
        }}"""

    def inputs(self):
        dtype = getattr(gr, self.element).numpy
        arrays = [random(*self.shape(axes), dtype=dtype, seed=seed) for seed, axes in enumerate(self.axes())]
        if self.boolean:
            arrays[3] = arrays[3] > 0
            arrays[3][..., -1] = True
        return arrays

    def expected(self, q, k, v, mask=None):
        q, k, v = q.astype(float), *(np.repeat(x.astype(float), self.group, 1) for x in (k, v))
        scores = q @ k.swapaxes(2, 3) / np.sqrt(self.width)
        if mask is not None:
            scores = np.where(mask, scores, -np.inf) if self.boolean else scores + mask
        if self.causal:
            scores = np.where(np.tri(*scores.shape[2:], dtype=bool), scores, -np.inf)
        return softmax(scores) @ v


def softmax(scores):
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


CASES = {
    "plain": Case(queries=32, keys=96, width=16, value_width=16),
    "narrow_heads": Case(width=3, value_width=5, keys=4),
    "bias": Case(mask="hst", value_width=19),
    "padding": Case(mask="bt", boolean=True),
    "causal_groups": Case(group=3, queries=131, keys=131, causal=True),
    "decoding": Case(group=2, queries=1, width=21, value_width=75, mask="bt"),
    "wide_heads": Case(batch=1, width=300, value_width=260, keys=20),
    "half": Case(element="f16", keys=50),
    "dynamic": Case(mask="bst", boolean=True, dynamic="bst"),
    "dynamic_causal": Case(group=2, causal=True, dynamic="bst"),
}


@pytest.fixture(scope="module")
def module(target):
    module = gr.compile("".join(case.program(name) for name, case in CASES.items()), target=target)
    assert module.report.matches("attention") == len(CASES)
    return module


@pytest.mark.parametrize("name", CASES)
def test_against_numpy(module, name):
    case = CASES[name]
    assert_close(module[name](*case.inputs()), case.expected(*case.inputs()), 2e-3 if name == "half" else 1e-5)


@pytest.mark.parametrize("name", ["dynamic", "dynamic_causal"])
def test_one_kernel_serves_every_length(module, name):
    for queries, keys in itertools.product([1, 3, 7, 16, 17, 100], [1, 5, 96, 97, 200]):
        case = dataclasses.replace(CASES[name], queries=queries, keys=keys)
        assert_close(module[name](*case.inputs()), case.expected(*case.inputs()))


@pytest.mark.parametrize("name", ["bias", "decoding"])
def test_large_scores_and_blocks_of_minus_infinity(module, name):
    q, k, v, bias = CASES[name].inputs()
    bias = np.round(bias * 300)
    bias[..., :120] = -np.inf
    bias[..., 190:] = np.finfo(np.float32).min
    assert_close(module[name](q, k, v, bias), CASES[name].expected(q, k, v, bias), 1e-4)


@pytest.mark.parametrize("name", ["bias", "decoding"])
def test_nan_stays_in_its_row(module, name):
    q, k, v, bias = CASES[name].inputs()
    q[1, 1, -1, 2] = np.nan
    assert_close(module[name](q, k, v, bias), CASES[name].expected(q, k, v, bias))


@pytest.mark.parametrize("name", ["bias", "decoding", "padding", "dynamic"])
def test_masks_that_hide_the_last_keys(module, name):
    case = CASES[name]
    q, k, v, mask = case.inputs()
    lengths = np.random.default_rng(0).choice([1, 8, 9, 50, 97, 130], (*mask.shape[:-1], 1))
    shown = np.arange(case.keys) < lengths
    for hidden in [shown] if case.boolean else [np.where(shown, mask, x) for x in (-np.inf, np.finfo(np.float32).min)]:
        assert_close(module[name](q, k, v, hidden), case.expected(q, k, v, hidden))


@pytest.mark.parametrize("name", ["bias", "decoding"])
def test_a_row_of_the_lowest_bias_weighs_all_keys_alike(module, name):
    q, k, v, bias = CASES[name].inputs()
    bias[..., 50:] = bias[..., -1, :] = np.finfo(np.float32).min
    assert_close(module[name](q, k, v, bias), CASES[name].expected(q, k, v, bias))


def onnx_attention(queries, guarded, mask=None):
    """As exporters spell it out, on heads that lie side by side. The mask is an argument, unless it is given."""
    guard = "n = IsNaN(p) zero = Constant <value = float {0}> () w = Where(n, zero, p)" * guarded or "w = Identity(p)"
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
    main (float[1, {queries}, 2, 8] q, float[1, 40, 2, 8] k, float[1, 40, 2, 8] v
          {f", float[{queries}, 40] mask" * (mask is None)}) => (float[1, {queries}, 2, 8] y) {{
        a = Transpose <perm = [0, 2, 1, 3]> (q)  b = Transpose <perm = [0, 2, 3, 1]> (k)
        c = Transpose <perm = [0, 2, 1, 3]> (v)
        s = MatMul(a, b)  t = Add(s, mask)  p = Softmax(t)  {guard}  o = MatMul(w, c)
        y = Transpose <perm = [0, 2, 1, 3]> (o)
    }}""")
    if mask is not None:
        model.graph.initializer.append(onnx.numpy_helper.from_array(mask, "mask"))
    return model


def side_by_side(q, k, v, mask):
    return np.einsum("bhst,bthe->bshe", softmax(np.einsum("bshd,bthd->bhst", q, k, dtype=float) + mask), v)


@pytest.mark.parametrize(("queries", "guarded"), [(2, False), (20, True)])
def test_a_wholly_masked_row_is_what_the_program_says(target, queries, guarded):
    q, k, v, mask = random(1, queries, 2, 8), random(1, 40, 2, 8), random(1, 40, 2, 8, seed=0), random(queries, 40)
    mask[1] = -np.inf
    y = gr.compile(onnx_attention(queries, guarded), target=target, require="attention")(q, k, v, mask)
    expected = side_by_side(q, k, v, mask)
    assert np.isnan(expected[0, 1]).all()
    assert_close(y, np.nan_to_num(expected) if guarded else expected)


@pytest.mark.parametrize("diagonal", [0, 1])
def test_a_constant_mask_is_dropped_only_if_it_is_causal(diagonal):
    mask = np.where(np.tri(40, k=diagonal), 0, np.finfo(np.float32).min)
    module = gr.compile(onnx_attention(40, False, mask), require="attention")
    q, k, v = (random(1, 40, 2, 8, seed=seed) for seed in range(3))
    assert_close(module(q, k, v), side_by_side(q, k, v, mask))
    assert ("1600xf32" in module.report.kernels[0].signature) == bool(diagonal)
