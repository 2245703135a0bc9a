"""With `flatten`, the dispatches that IREE generates give the results that they give without it."""

import random

import numpy as np
import pytest

import iree_graft as gr

STEPS = 10


class Program:
    """A random chain of matrix operations. Each is a dispatch of its own, so their tensors share buffers."""

    def __init__(self, seed, *, dynamic):
        self.random = random.Random(seed)
        self.dynamic = dynamic
        shape = self.random.choice([4, 8, 12]), self.random.choice([5, 8, 16])
        self.input = np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)
        self.lines = []
        self.name, self.value = "%x", self.input
        kinds = [
            self.add,
            self.transpose,
            self.matmul,
            self.row_maximum,
            self.slice,
            self.booleans,
            self.bytes,
            self.lookup,
        ]
        self.random.shuffle(kinds)
        for step in range(STEPS):
            kinds[step % len(kinds)]()
        self.text = "\n".join(
            [
                f"func.func @main(%x: {self.type(self.input.shape)}) -> {self.type()} {{",
                "%c0 = arith.constant 0 : index\n%c1 = arith.constant 1 : index\n%zero = arith.constant 0.0 : f32",
                *self.lines,
                f"return {self.name} : {self.type()}\n}}",
            ]
        )

    def type(self, shape=None, element="f32"):
        return f"tensor<{''.join('?x' if self.dynamic else f'{n}x' for n in shape or self.value.shape)}{element}>"

    def emit(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def dims(self):
        return [self.emit(f"tensor.dim {self.name}, %c{dim} : {self.type()}") for dim in range(2)]

    def generic(self, inputs, maps, body, shape, sizes, *, element="f32", reduces=False):
        """One dispatch. `inputs` are (name, type); `body` computes %r from %a, %b and, if it reduces, %out."""
        result = self.type(shape, element)
        sizes = ", ".join(sizes) if self.dynamic else ""
        loops = max(("i", "i, j", "i, j, k"), key=lambda names: (names[-1] in "".join(maps), len(names)))
        kinds = ['"parallel"'] * (loops.count(",") + 1 - reduces) + ['"reduction"'] * reduces
        arguments = [f"%{name}: {type_[:-1].rsplit('x', 1)[1]}" for name, (_, type_) in zip("ab", inputs, strict=False)]
        start = f"linalg.fill ins(%zero : f32) outs(%empty : {result}) -> {result}" if reduces else None
        return self.emit(f"""flow.dispatch.region -> ({result}{f"{{{sizes}}}" if sizes else ""}) {{
          %empty = tensor.empty({sizes}) : {result}
          {f"%start = {start}" if reduces else ""}
          %result = linalg.generic {{iterator_types = [{", ".join(kinds)}],
              indexing_maps = [{", ".join(f"affine_map<({loops}) -> ({dims})>" for dims in maps)}]}}
              ins({", ".join(name for name, _ in inputs)} : {", ".join(type_ for _, type_ in inputs)})
              outs({"%start" if reduces else "%empty"} : {result}) {{
          ^bb0({", ".join(arguments)}, %out: {element}):
            {body}
            linalg.yield %r : {element}
          }} -> {result}
          flow.return %result : {result}
        }}""")

    def elementwise(self, inputs, body, element="f32"):
        return self.generic(inputs, ["i, j"] * (len(inputs) + 1), body, self.value.shape, self.dims(), element=element)

    @property
    def operand(self):
        return self.name, self.type()

    def add(self):
        self.name = self.elementwise([self.operand], "%one = arith.constant 1.0 : f32\n%r = arith.addf %a, %one : f32")
        self.value = self.value + 1

    def transpose(self):
        body = "%r = arith.negf %a : f32"
        self.name = self.generic([self.operand], ["j, i", "i, j"], body, self.value.T.shape, self.dims()[::-1])
        self.value = -self.value.T

    def matmul(self):
        """x @ x.T, brought back into a small range so that f32 stays exact."""
        body = "%p = arith.mulf %a, %b : f32\n%r = arith.addf %out, %p : f32"
        rows, maps = self.dims()[0], ["i, k", "j, k", "i, j"]
        product = self.value @ self.value.T
        self.name = self.generic([self.operand] * 2, maps, body, product.shape, [rows, rows], reduces=True)
        self.value = product
        body = "%n = arith.fptosi %a : f32 to i32\n%seven = arith.constant 7 : i32\n%m = arith.andi %n, %seven : i32"
        self.name = self.elementwise([self.operand], f"{body}\n%r = arith.sitofp %m : i32 to f32")
        self.value = (product.astype(np.int32) & 7).astype(np.float32)

    def row_maximum(self):
        shape, body = self.value.shape[:1], "%r = arith.maximumf %a, %out : f32"
        top = self.generic([self.operand], ["i, j", "i"], body, shape, self.dims()[:1], reduces=True)
        inputs, body = [self.operand, (top, self.type(shape))], "%r = arith.subf %b, %a : f32"
        self.name = self.generic(inputs, ["i, j", "i", "i, j"], body, self.value.shape, self.dims())
        self.value = self.value.max(axis=1, keepdims=True, initial=0) - self.value

    def slice(self):
        if self.value.shape[1] < 4:
            return
        part = self.value[:, 1:]
        sizes = part.shape
        if self.dynamic:
            rows, columns = self.dims()
            sizes = rows, self.emit(f"arith.subi {columns}, %c1 : index")
        types = f"{self.type()} to {self.type(part.shape)}"
        self.name = self.emit(f"tensor.extract_slice {self.name}[0, 1] [{sizes[0]}, {sizes[1]}] [1, 1] : {types}")
        self.value = part

    def booleans(self):
        mask = self.elementwise([self.operand], "%r = arith.cmpf ogt, %a, %zero : f32", "i1")
        body = "%twice = arith.addf %a, %a : f32\n%r = arith.select %b, %a, %twice : f32"
        self.name = self.elementwise([self.operand, (mask, self.type(element="i1"))], body)
        self.value = np.where(self.value > 0, self.value, 2 * self.value)

    def bytes(self):
        narrow = self.random.choice(["i8", "i16"])
        body = f"%n = arith.fptosi %a : f32 to i32\n%r = arith.trunci %n : i32 to {narrow}"
        stored = self.elementwise([self.operand], body, narrow)
        body = f"%n = arith.extsi %a : {narrow} to i32\n%r = arith.sitofp %n : i32 to f32"
        self.name = self.elementwise([(stored, self.type(element=narrow))], body)
        self.value = self.value.astype(np.int32).astype(np.int8 if narrow == "i8" else np.int16).astype(np.float32)

    def lookup(self):
        """Adds the first element of each row, through a scalar load."""
        body = f"%i = linalg.index 0 : index\n%first = tensor.extract {self.name}[%i, %c0] : {self.type()}"
        self.name = self.elementwise([self.operand], f"{body}\n%r = arith.addf %a, %first : f32")
        self.value = self.value + self.value[:, :1]

    def run(self, target, *, flatten):
        module = gr.compile(self.text, rules=[], target=target, flatten=flatten)
        assert module.report.notes == []
        return module.main(self.input)


@pytest.mark.parametrize(("seed", "dynamic"), [(0, False), (2, True)])
def test_flattened_and_not_agree(seed, dynamic, target):
    program = Program(seed, dynamic=dynamic)
    np.testing.assert_array_equal(program.run(target, flatten=False), program.value)
    np.testing.assert_array_equal(program.run(target, flatten=True), program.value)


def test_the_check_sees_a_dropped_offset(target, dropped_offsets):
    program = Program(0, dynamic=False)
    assert not np.array_equal(program.run(target, flatten=True), program.value)
