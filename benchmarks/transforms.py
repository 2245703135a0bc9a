"""Times the transforms on programs of 1,000 to 100,000 ops, to show that their time grows linearly.

python benchmarks/transforms.py
"""

import gc
import time
from collections.abc import Callable

from iree.compiler import ir

from graft_transforms.passes import PASSES

SIZES = (1_000, 10_000, 100_000)
LAYOUT = "#hal.pipeline.layout<bindings = [#hal.pipeline.binding<storage_buffer>]>"
MATRIX = "memref<?x?xf32, strided<[?, 1], offset: ?>>"
METADATA = "(memref<f32>, index, index, index, index, index)"


def binding(name: str) -> str:
    return f"{name} = hal.interface.binding.subspan layout({LAYOUT}) binding(0) offset(%n) : {MATRIX}{{%n, %n}}"


def metadata(name: str, source: str, dialect: str = "codegen") -> str:
    return f'{name}:6 = "{dialect}.extract_strided_metadata"({source}) : ({MATRIX}) -> {METADATA}'


def accesses(ops: int) -> list[str]:
    """One binding, as in an unrolled kernel: each access has an index of its own."""
    lines = [binding("%m"), "%i0 = arith.constant 0 : index"]
    for k in range(ops // 3):
        lines += [
            f"%i{k + 1} = arith.addi %i{k}, %n : index",
            f"%x{k} = vector.load %m[%i{k}, %n] : {MATRIX}, vector<8xf32>",
            f"vector.store %x{k}, %m[%n, %i{k}] : {MATRIX}, vector<8xf32>",
        ]
    return lines


def chain(ops: int, dialect: str = "codegen") -> list[str]:
    """Each view is a view of the one before, at a new run-time offset, and its offset is asked for."""
    lines = [binding("%v0"), "%i0 = arith.constant 0 : index"]
    for k in range(ops // 4):
        lines += [
            f"%v{k + 1} = memref.subview %v{k}[%i{k}, 1] [%n, %n] [1, 1] : {MATRIX} to {MATRIX}",
            metadata(f"%m{k}", f"%v{k + 1}", dialect),
            f"%i{k + 1} = arith.xori %m{k}#1, %n : index",
            f"memref.store %x, %v{k + 1}[%i{k + 1}, %n] : {MATRIX}",
        ]
    return lines


def bindings(ops: int) -> list[str]:
    """Many bindings, each with one use."""
    lines = []
    for k in range(ops // 3):
        lines += [binding(f"%v{k}"), metadata(f"%m{k}", f"%v{k}"), f"memref.store %x, %v{k}[%m{k}#1, %n] : {MATRIX}"]
    return lines


CASES: list[tuple[str, str, Callable[[int], list[str]]]] = [
    ("graft-protect-offsets", "chain of views", lambda ops: chain(ops, "memref")),
    ("graft-expand-strided-metadata", "chain of views", chain),
    ("graft-lower-codegen", "many bindings", bindings),
    ("graft-flatten-memref-subspan", "unrolled kernel", accesses),
    ("graft-flatten-memref-subspan", "chain of views", chain),
    ("graft-flatten-memref-subspan", "many bindings", bindings),
]


def seconds(name: str, lines: list[str]) -> float:
    with ir.Context() as context:
        context.allow_unregistered_dialects = True
        module = ir.Module.parse("\n".join(["func.func @f(%n: index, %x: f32) {", *lines, "return }"]))
        gc.collect()
        start = time.perf_counter()
        refusals = PASSES[name].run(module.operation)
        elapsed = time.perf_counter() - start
        assert not refusals and module.operation.verify()
        return elapsed


def main() -> None:
    print("Microseconds per op of the input; a row that stays level is linear.\n")
    print(f"{'pass':<31}{'program':<17}" + "".join(f"{size:>9,}" for size in SIZES))
    for name, program, make in CASES:
        best = [min(seconds(name, make(size)) for _ in range(1 if size == SIZES[-1] else 3)) for size in SIZES]
        row = "".join(f"{1e6 * elapsed / size:>9.1f}" for elapsed, size in zip(best, SIZES, strict=True))
        print(f"{name:<31}{program:<17}{row}", flush=True)


if __name__ == "__main__":
    main()
