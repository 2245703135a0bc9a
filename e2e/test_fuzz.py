"""Seeded fuzzing: whatever a flag, spec, kernel or ONNX file holds, it works or raises one of our errors.

`make fuzz` runs many more cases. FUZZ_SEED picks others. A case is written to `case.txt` first, in case it crashes.
"""

import linecache
import os
import random
import re
from pathlib import Path

import pytest
from support import CPU_FLAGS
from test_onnx import block

import graft_patterns
import iree_graft as gr
from iree_graft import _driver, _iree_compiler, _onnx
from iree_graft._cli import arguments, compile, main
from iree_graft._loading import load_rules

SCALE, SEED = int(os.environ.get("FUZZ_SCALE", 1)), int(os.environ.get("FUZZ_SEED", 0))


@pytest.fixture
def fuzz(tmp_path, monkeypatch):
    """`fuzz(count, make, attempt)`: `attempt` is given each case that `make` draws. Some must pass and some not."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("IREE_LOAD_PLUGINS", raising=False)

    def run(count, make, attempt, refusal):
        outcomes, faults = set(), {}
        for number in range(count * SCALE):
            case = make(random.Random(f"{SEED} {number}"))
            Path("case.txt").write_text(ascii(case))
            try:
                attempt(case)
                outcomes.add("passed")
            except Exception as error:
                outcomes.add("refused")
                if not (isinstance(error, gr.GraftError) and re.match(refusal, f"{type(error).__name__}: {error}")):
                    faults.setdefault(re.sub(r"\d+", "", repr(error))[:100], f"{error!r:.600}\n{case!s:.3000}")
        assert not faults, "\n\n".join(faults.values())
        assert outcomes == {"passed", "refused"}

    yield run
    os.environ.pop("IREE_LOAD_PLUGINS", None)


def lower(model, rules, flags=CPU_FLAGS, last="input"):
    """Up to and including the rules: what follows costs a hundred times as much."""
    said = []
    with _iree_compiler.Session(flags) as session, _iree_compiler.Invocation(session, lambda *m: said.append(m)) as job:
        assert job.parse(session.wrap(model.encode(), "model.mlir"))
        try:
            _driver.run(job, _driver.Plan(load_rules(rules), last=last), gr.Report())
        except _driver.Failed:
            raise gr.CompileError(str(said)) from None


def test_command_lines(fuzz):
    names = [*arguments.GRAFT_FLAGS, *main._MAIN_FLAGS, "iree-load-plugin", "iree-plugin", "graft-", "graft-rulez"]
    values = ["", "fast", "all", "input", "true", "n=1", "n=²", "n=1x", "-1", "9" * 5000, "m.mlir", "x.py:", ":", "."]
    values += [
        "/",
        "a/b.py",
        "loop",
        "loop.py",
        "loop.mlir",
        "k.c",
        "\udcff.py",
        "\udcff",
        "x" * 300 + ".py",
        "x" * 300,
    ]
    for name in ("loop", "loop.py", "loop.mlir"):
        Path(name).symlink_to(name)
    Path("k.c").touch()

    def make(draw):
        def word():
            flag, value = draw.choice(["-", "--", "--"]) + draw.choice(names), draw.choice(values)
            return draw.choice([[f"{flag}={value}"]] * 6 + [[flag, value], [flag], [f"@{value}"], ["@flags"], ["--"]])

        saved = "".join(draw.choices([*values[:8], *"\"'\\ \n\0@", "@flags", "--graft-phase="], k=draw.randrange(8)))
        return ["m.mlir", *(part for _ in range(draw.randrange(4)) for part in word())], saved

    def attempt(case):
        Path("flags").write_text(case[1])
        try:
            line = arguments.parse(case[0], main._MAIN_FLAGS)
            path, _ = compile._take_input(line.rest)
            compile._output_kind(line, compile._plan(line))
            compile._check_outputs(line, path)
            _onnx.parse_sizes(line.all("graft-size"))
        except OSError as error:  # the command prints these as it does ours
            raise gr.UsageError(error) from None

    fuzz(600, make, attempt, "UsageError")


def mutated(draw, text):
    """With a line dropped, doubled or moved, or a word replaced by one of its kind."""
    kinds = [r"%\w+", r'"[^"]*"', r"!pdl\.\w+(?:<\w+>)?", r"\bpdl\.\w+", r"\b\d+\b", r"\b[fi]\d+\b"]
    extras = {3: ["pdl.operands", "pdl.types", "pdl.erase", "pdl.results"], 4: ["7", "-1", "65536"], 1: ['""', '"é"']}
    for _ in range(draw.choice([1, 1, 2, 3])):
        lines = text.splitlines()
        if (kind := draw.choice([0, 0, 0, *range(len(kinds) + 2)])) >= len(kinds):
            line = lines.pop(draw.randrange(len(lines)))
            for _ in range(draw.randrange(3)):
                lines.insert(draw.randrange(len(lines)), line)
            text = "\n".join(lines)
        elif words := list(re.finditer(kinds[kind], text)):
            old, new = draw.choice(words), draw.choice([word[0] for word in words] + extras.get(kind, []))
            text = text[: old.start()] + new + text[old.end() :]
    return text


REPLACE = """pdl.pattern @fold : benefit(2) {
  %t = pdl.type
  %u = pdl.type : f32
  %x = pdl.operand : %t
  %y = pdl.operand
  %inner = pdl.operation "arith.negf"(%x : !pdl.value) -> (%t : !pdl.type)
  %v = pdl.result 0 of %inner
  %c = pdl.operation "arith.constant" -> (%u : !pdl.type)
  %w = pdl.result 0 of %c
  %root = pdl.operation "arith.addf"(%y, %v : !pdl.value, !pdl.value) -> (%t : !pdl.type)
  pdl.apply_native_constraint "hasOneUse"(%v : !pdl.value)
  pdl.rewrite %root {
    %new = pdl.operation "arith.subf"(%y, %x : !pdl.value, !pdl.value) -> (%t : !pdl.type)
    %r = pdl.result 0 of %new
    %all = pdl.results of %new
    pdl.replace %root with (%r : !pdl.value)
    pdl.erase %inner
  }
}"""
PROGRAM = """func.func @main(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %n = arith.negf %x {elements = 16 : i32} : tensor<4x4xf32>
  %s = arith.addf %x, %n : tensor<4x4xf32>
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<4x4xf32>
  %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<4x4xf32>) -> tensor<4x4xf32>
  %y = linalg.matmul ins(%s, %x : tensor<4x4xf32>, tensor<4x4xf32>) outs(%init : tensor<4x4xf32>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}"""


def test_pdl_specs(fuzz):
    files = Path(__file__).parent / "pdl/specs/negate.pdl.mlir", Path(graft_patterns.__file__).with_name("mlp.pdl.mlir")
    seeds = [re.sub(r"\s*//.*", "", file.read_text()) for file in files]
    seeds += [re.sub(r".*%[cu] .*\n|.*%c\n", "", REPLACE)] * 2

    def attempt(text):
        Path("s.pdl.mlir").write_text(text)
        lower(PROGRAM, "s.pdl.mlir")

    fuzz(60, lambda draw: mutated(draw, draw.choice(seeds)), attempt, r"(Rule|Kernel)Error: (.|\n)*s\.pdl\.mlir:\d+")


LEAVES = "i i j N a a b n v x[i] x[i] w[i,j] x[0] 0 1 2 -1 0.5 True".split()
ODD_LEAVES = "x w y w[i] items None 'a' 1e400 2**70 (a,b) [a,b] x[-1] x[9:] w[...] f32 gl missing".split()
FORMS = """
{}+{} {}-{} {}*{} {}/{} {}//{} {}%{} {}<{} {}=={} -{} abs({}) min({},{}) max({},{}) f32({}) i32({}) u8({}) f16({})
int({}) {}and{} {}or{} not{} {}if{}else{} gl.exp({}) gl.where({},{},{}) gl.fma({},{},{}) x[{}] items[{}] helper({})
gl.reduce_sum({}) gl.full(4,{})
""".split()
ODD_FORMS = """
{}**{} {}<<{} {}&{} ~{} {}@{} {}[{}] {}[{}:{}] {}.shape len({}) sum({}) round({}) divmod({},{}) {}<{}<{} {}in{}
gl.load(x[{}:],{}) gl.load(x[{}:],4,masked=True,fill={}) gl.vector([{},{}]) gl.iota({}) gl.bitcast({},u8)
gl.bitcast({},i32) gl.scratch(f32,{}) gl.shared(f32,{}) gl.shuffle({},{}) gl.subgroup_sum({}) gl.cdiv({},{})
(lambda:{})() {}({}) bool({})
""".split()
SIMPLE = ["a = {}", "a += {}", "b = {}", "n = {}", "v = {}", "y[i] = {}", "y[i] += {}", "items[0] = {}", "continue"]
ODD_SIMPLE = [
    "a, b = {}",
    "y[{}] = {}",
    "x[i] = {}",
    "break",
    "return",
    "return {}",
    "assert {}",
    "del a",
    "{}",
    "b: i32 = {}",
]
ODD_SIMPLE += ["items.append({})", "gl.store(y[{}:], {})", "gl.barrier()", "i = {}", "v[{}] = {}", "items[{}] = {}"]
BLOCKS = ["if {}:", "if {}:", "for j in range(N):", "for j in range({}):", "for j in gl.unroll(2):", "while a < {}:"]
ODD_BLOCKS = ["for j in {}:", "for j in range({}, {}, {}):", "for j in gl.parallel({}):", "while {}:", "with {}:"]
KERNEL = """from iree_graft import *
import iree_graft.language as gl
N = dims("N")
def helper(value):
    return value * 2 if value > 0 else value
@kernel
def fuzzed(x: Tensor[f32, N], w: Tensor[f32, N, 4], y: Out[f32, N]):
    for i in gl.{}:
        a, b, n, j, v, items = x[i], 1.5, 3, 0, gl.full(4, x[i]), [x[i], 2.0]
{}
        y[i] = a + b
@rewrite(root="math.absf")
def rule(op, rw):
    rw.replace(op, fuzzed(op.operand, op.operand.owner.arguments[1]))
"""


def kernel_source(draw):
    def pick(usual, odd):
        return draw.choice(odd if draw.random() < 0.12 else usual)

    def fill(form, depth):
        return form.format(*(f"({expression(depth)})" for _ in range(form.count("{}"))))

    def expression(depth):
        return fill(pick(FORMS, ODD_FORMS), depth - 1) if depth and draw.random() < 0.6 else pick(LEAVES, ODD_LEAVES)

    def statements(level):
        for _ in range(draw.randint(1, 2)):
            if level < 4 and draw.random() < 0.35:
                yield "    " * level + (head := fill(pick(BLOCKS, ODD_BLOCKS), 1))
                yield from statements(level + 1)
                if head.startswith("if") and draw.random() < 0.5:
                    yield from ("    " * level + "else:", *statements(level + 1))
            else:
                yield "    " * level + fill(pick(SIMPLE, ODD_SIMPLE), 2)

    return KERNEL.format(draw.choice(["parallel(N)", "grid(N, threads=1)"]), "\n".join(statements(2)))


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_kernels(fuzz):
    model = """func.func @main(%x: tensor<?xf32>, %w: tensor<?x4xf32>) -> tensor<?xf32> {
      %y = math.absf %x : tensor<?xf32>
      return %y : tensor<?xf32>
    }"""

    def attempt(text):
        Path("k.py").write_text(text)
        linecache.clearcache()
        flags = ["--iree-hal-target-device=vulkan"] if len(text) % 2 else CPU_FLAGS
        lower(model, "k.py", flags, "end" if SCALE > 1 and len(text) % 10 < 2 else "input")

    fuzz(60, kernel_source, attempt, r"KernelError: .*k\.py:\d+")


def test_onnx_files(fuzz):
    whole = block(1, 2).SerializeToString()
    structure = [*range(whole.index(b"root2", whole.index(b"block"))), *range(-150, 0)]  # the rest is weights

    def make(draw):
        data = bytearray(whole)
        for _ in range(draw.randrange(4)):
            data[draw.choice(structure)] = draw.randrange(128)
        return bytes(data[: draw.choice([None, None, None, draw.randrange(len(data))])])

    def attempt(data):
        Path("m.onnx").write_bytes(data)
        with _iree_compiler.Session() as session:
            _onnx.import_onnx("m.onnx", session.context)

    fuzz(30, make, attempt, r"UsageError: cannot import m\.onnx")
