"""Writes linalg programs as text, and computes each step with NumPy beside it.

A program asks `spell` between spellings that mean the same, and `knob` between a right value and wrong ones.
"""

import math
from dataclasses import dataclass

import numpy as np

_erf = np.vectorize(math.erf)
FUNCTIONS = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "math.powf": np.power,
    "math.exp": np.exp,
    "math.tanh": np.tanh,
    "math.erf": _erf,
    "math.absf": np.abs,
    "math.sqrt": np.sqrt,
    "math.rsqrt": lambda x: x**-0.5,
}
N = 6  # of nearly every axis, so that a wrong axis still makes a valid program


@dataclass
class Value:
    name: str
    array: np.ndarray
    element: str = "f32"

    @property
    def type(self):
        return f"tensor<{''.join(f'{size}x' for size in self.array.shape)}{self.element}>"


class Program:
    def __init__(self, name, seed, wrong=None):
        """`wrong` is the number of the one wrong value to take, counted over all knobs."""
        self.name, self.inputs, self.lines = name, [], []
        self.random = np.random.default_rng(seed)
        self.wrong, self.wrongs, self.change = wrong, 0, None

    def spell(self, *spellings):
        return spellings[self.random.integers(len(spellings))]

    def knob(self, what, right, *wrongs):
        at = -1 if self.wrong is None else self.wrong - self.wrongs
        self.wrongs += len(wrongs)
        if 0 <= at < len(wrongs):
            self.change = f"{what}: {wrongs[at]}"
            return wrongs[at]
        return right

    def text(self, *results):
        self.results = results
        arguments = ", ".join(f"{x.name}: {x.type}" for x in self.inputs)
        names, types = (", ".join(getattr(x, part) for x in results) for part in ("name", "type"))
        body = "\n  ".join([*self.lines, f"return {names} : {types}"])
        return f"func.func @{self.name}({arguments}) -> ({types}) {{\n  {body}\n}}\n"

    def input(self, *shape):
        array = self.random.standard_normal(shape).astype(np.float32).astype(np.float64)
        self.inputs.append(Value(f"%a{len(self.inputs)}", array))
        return self.inputs[-1]

    def emit(self, array, text, element="f32"):
        value = Value(f"%v{len(self.lines)}", np.asarray(array), element)
        self.lines.append(f"{value.name} = {text.replace('TYPE', value.type)}")
        return value

    def number(self, number):
        return self.emit(number, f"arith.constant {np.float32(number):.9e} : f32".replace("-inf", "0xFF800000")).name

    def empty(self, shape, element="f32"):
        return self.emit(np.zeros(shape), "tensor.empty() : TYPE", element)

    def fill(self, number, shape):
        scalar, empty = self.number(number), self.empty(shape)
        return self.emit(np.full(shape, number), f"linalg.fill ins({scalar} : f32) outs({empty.name} : TYPE) -> TYPE")

    def generic(self, array, operands, output, body):
        """Each operand and the output is a value with a letter, or 0, for each axis. The loops come in any order."""
        loops = sorted({letter for _, letters in (*operands, output) for letter in letters} - {"0"})
        self.random.shuffle(loops)
        maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(row)})>" for _, row in (*operands, output))
        kinds = ", ".join('"parallel"' if letter in output[1] else '"reduction"' for letter in loops)
        names, types = (", ".join(getattr(x, part) for x, _ in operands) for part in ("name", "type"))
        arguments = ", ".join(f"%x{at}: {x.element}" for at, (x, _) in enumerate((*operands, output)))
        return self.emit(
            array,
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} ins({names} : {types}) "
            f"outs({output[0].name} : TYPE) {{ ^bb0({arguments}): {body} linalg.yield %r : f32 }} -> TYPE",
        )

    def map(self, op, letters, *operands):
        """An operand is a number, a value with the result's letters, or a value and its own."""
        operands = [(x, letters) if isinstance(x, Value) else x for x in operands]
        sizes = {a: n for x in operands if isinstance(x, tuple) for a, n in zip(x[1], x[0].array.shape, strict=True)}
        shape = [sizes[letter] for letter in letters]
        tensors, names, arrays = [], [], []
        for operand in operands:
            if not isinstance(operand, tuple) and self.spell(True, False):
                names.append(self.number(operand))
                arrays.append(operand)
                continue
            if not isinstance(operand, tuple):
                operand = self.emit(operand, f"arith.constant dense<{np.float32(operand):.9e}> : TYPE"), ""
            arrays.append(_spread(*operand, letters))
            if operand[1] != letters and self.spell(True, False, False):  # the broadcast as an op of its own
                output = self.empty(shape), letters
                copy = self.generic(np.broadcast_to(arrays[-1], shape), [operand], output, "")
                self.lines[-1] = self.lines[-1].replace("%r", "%x0")
                operand = copy, letters
            names.append(f"%x{len(tensors)}")
            tensors.append(operand)
        if op in ("arith.addf", "arith.mulf"):
            names = self.spell(names, names[::-1])
        array = np.broadcast_to(FUNCTIONS[op](*arrays), shape)
        return self.generic(array, tensors, (self.empty(shape), letters), f"%r = {op} {', '.join(names)} : f32")

    def reduce(self, op, x, letters, over, start):
        """Returns the value and its letters: with the axis dropped, or kept at size 1."""
        axis, keep = letters.index(over), self.spell(True, False)
        array = FUNCTIONS[op].reduce(x.array, axis, keepdims=keep, initial=start)
        own, first = letters.replace(over, "0" * keep), self.fill(start, array.shape)
        if not keep and self.spell(True, False):
            text = f"linalg.reduce {{{op}}} ins({x.name} : {x.type}) outs({first.name} : TYPE) dimensions = [{axis}]"
            return self.emit(array, text), own
        return self.generic(array, [(x, letters)], (first, own), f"%r = {op} %x0, %x1 : f32"), own

    def on_reduced(self, op, pair, *others):
        return self.map(op, pair[1].replace("0", "z"), pair[0], *others), pair[1]

    def contract(self, formula, a, b, start=None):
        left, right, kept = formula.replace("->", ",").split(",")
        array = np.einsum(formula, a.array, b.array)
        start = start or self.fill(0.0, array.shape)
        named = {"ik,kj->ij": "matmul", "bik,bkj->bij": "batch_matmul"}.get(formula)
        if named and self.spell(True, False):
            text = f"linalg.{named} ins({a.name}, {b.name} : {a.type}, {b.type}) outs({start.name} : TYPE) -> TYPE"
            return self.emit(array + start.array, text)
        body = "%p = arith.mulf %x0, %x1 : f32 %r = arith.addf %x2, %p : f32"
        return self.generic(array + start.array, [(a, left), (b, right)], (start, kept), body)

    def transpose(self, x, order):
        empty = self.empty(x.array.transpose(order).shape)
        text = f"linalg.transpose ins({x.name} : {x.type}) outs({empty.name} : TYPE) permutation = {list(order)}"
        return self.emit(x.array.transpose(order), text)

    def through(self, x, element):
        """Rounded to a narrower type and back, if one is named."""
        if element is None:
            return x
        rounded = x.array.astype(np.float16).astype(np.float64) if element == "f16" else np.trunc(x.array)
        down, up = ("truncf", "extf") if element == "f16" else ("fptosi", "sitofp")
        narrow = self.emit(rounded, f"arith.{down} {x.name} : {x.type} to TYPE", element)
        return self.emit(rounded, f"arith.{up} {narrow.name} : {narrow.type} to TYPE")


def _spread(value, own, letters):
    array = value.array.reshape([size for size, letter in zip(value.array.shape, own, strict=True) if letter != "0"])
    own = own.replace("0", "")
    return np.einsum(f"{own}->{''.join(a for a in letters if a in own)}", array)[
        tuple(slice(None) if letter in own else None for letter in letters)
    ]


def _in_order(p, what, *pair):
    return pair[:: p.knob(f"the order of {what}", 1, -1)]


def _softmax(p, x, letters):
    last, other = letters[-1], letters[-2]
    top = p.reduce("arith.maximumf", x, letters, p.knob("its axis", last, other), p.knob("its start", -math.inf, 2))
    shifted = p.map("arith.subf", letters, x, top)
    powers = p.map(p.knob("exp", "math.exp", "math.absf"), letters, shifted)
    total, own = p.reduce(
        "arith.addf", powers, letters, p.knob("the sum's axis", last, other), p.knob("its start", 0, 1)
    )
    own = p.knob("how the sum is read", own, own.replace(other, last))
    if p.spell(True, False):
        return p.map(p.knob("the quotient", "arith.divf", "arith.mulf"), letters, powers, (total, own))
    inverse = p.map("arith.divf", own.replace("0", "z"), p.knob("one", 1, 2), total)
    return p.map("arith.mulf", letters, powers, (inverse, own))


def softmax(p):
    x = p.input(N, N)
    top = p.reduce("arith.maximumf", x, "ij", p.knob("the maximum's axis", "j", "i"), -math.inf)
    other = p.knob("the value that is shifted", x, p.input(N, N))
    powers = p.map(
        "math.exp",
        "ij",
        p.map("arith.subf", "ij", *_in_order(p, "x - max", (other, p.knob("its map", "ij", "ji")), top)),
    )
    powers = p.through(powers, p.knob("a type", None, "f16"))
    total = p.reduce("arith.addf", powers, "ij", p.knob("the sum's axis", "j", "i"), p.knob("its start", 0, 1))
    return p.map("arith.divf", "ij", *_in_order(p, "the quotient", powers, total))


def layer_norm(p):
    def mean(value, what):
        total = p.reduce("arith.addf", value, "bij", p.knob(f"the axis of {what}", "j", "i"), 0)
        count = p.knob(f"the count of {what}", N, N - 1)
        return p.on_reduced(*p.spell(("arith.divf", total, count), ("arith.mulf", total, 1 / count)))

    x = p.input(2, N, N)
    centered = p.map("arith.subf", "bij", *_in_order(p, "x - mean", x, mean(x, "the mean")))
    again = p.knob("what is squared", centered, x)
    square = p.spell(("arith.mulf", "bij", centered, again), ("math.powf", "bij", again, 2))
    variance = p.on_reduced("arith.addf", mean(p.map(*square), "the variance"), p.knob("epsilon", 1e-5, 0.5))
    centered = centered, p.knob("how it is read", "bij", "bji")
    if p.spell(True, False):
        return p.map("arith.mulf", "bij", centered, p.on_reduced(p.knob("rsqrt", "math.rsqrt", "math.sqrt"), variance))
    return p.map("arith.divf", "bij", centered, p.on_reduced(p.knob("sqrt", "math.sqrt", "math.rsqrt"), variance))


def gelu(p):
    x = p.input(N, N)
    root = p.knob("the root", math.sqrt(2), 1.42)
    scaled = p.map(*p.spell(("arith.divf", "ij", x, root), ("arith.mulf", "ij", x, 1 / root)))
    curve = p.map(p.knob("erf", "math.erf", "math.tanh"), "ij", p.through(scaled, p.knob("a type", None, "i32")))
    half, x = p.knob("the half", 0.5, 0.501, -0.5), (x, p.knob("the map of x", "ij", "ji"))
    if p.spell(True, False, False):
        gate = p.map("arith.addf", "ij", p.map("arith.mulf", "ij", curve, half), 0.5)
        return p.map("arith.mulf", "ij", gate, x)
    factors = [x, half, p.map(p.knob("the sum", "arith.addf", "arith.subf"), "ij", curve, p.knob("the one", 1, 1.01))]
    first, second, third = (factors[at] for at in p.random.permutation(3))
    return p.map("arith.mulf", "ij", p.map("arith.mulf", "ij", first, second), third)


def dense(p):
    x, w, b = p.input(N, N), p.input(N, N), p.input(N)
    formula = p.knob("the maps", "ik,kj->ij", "ki,kj->ij", "ik,jk->ij", "ik,kj->ji")
    bias = b, p.knob("the bias's axis", "j", "i")
    if p.spell(True, False, False):
        start = p.generic(np.broadcast_to(_spread(*bias, "ij"), (N, N)), [bias], (p.empty((N, N)), "ij"), "")
        p.lines[-1] = p.lines[-1].replace("%r", "%x0")
        return p.contract(formula, x, w, start)
    product = p.contract(formula, *_in_order(p, "the product", x, w), p.fill(p.knob("its start", 0, 1), (N, N)))
    return p.map(
        p.knob("the sum", "arith.addf", "arith.subf"), "ij", p.through(product, p.knob("a type", None, "f16")), bias
    )


def attention(p):
    q, k, v, mask = (p.input(N, N, N) for _ in range(4))
    scale, early = p.knob("the scale", 0.4, -0.3), p.spell(True, False)
    q = p.map("arith.mulf", "bik", q, scale) if early else q
    if p.spell(True, False):
        scores = p.contract("bik,bkj->bij", q, p.transpose(k, p.knob("k's axes", (0, 2, 1), (1, 2, 0), (0, 1, 2))))
    else:
        scores = p.contract(p.knob("the first maps", "bik,bjk->bij", "bik,jbk->bij", "bik,bjk->bji"), q, k)
    scores = scores if early else p.map("arith.divf", "bij", scores, 1 / scale)
    mask = mask, p.knob("the mask's map", "bij", "bji", "ibj")
    weights = _softmax(
        p, p.map(p.knob("the mask's sum", "arith.addf", "arith.subf", "arith.mulf"), "bij", scores, mask), "bij"
    )
    return p.contract(
        p.knob("the last maps", "bik,bkj->bij", "bki,bkj->bij", "bik,kbj->bij", "ibk,bkj->bij"), weights, v
    )


KINDS = (softmax, layer_norm, gelu, dense, attention)


def make(kind, name, seed, wrong=None):
    program = Program(name, seed, wrong)
    with np.errstate(all="ignore"):
        program.source = program.text(kind(program))
    return program


def mutants(kind, seed):
    """One program for each wrong value of each knob."""
    count = make(kind, "", seed).wrongs
    return [make(kind, f"{kind.__name__}_{seed}_{wrong}", seed, wrong) for wrong in range(count)]
