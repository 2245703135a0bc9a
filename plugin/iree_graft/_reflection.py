"""Completes the declarations that IREE stores: it omits those of torch and ONNX functions, and what they write."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from iree.compiler import ir

from iree_graft import _walk
from iree_graft._access import is_read_only
from iree_graft._declarations import KEY, STATELESS, with_names, with_read_only

if TYPE_CHECKING:
    from iree_graft._hooks import Job

_STATE = ("is_mutable", "hal.executable.objects")  # native code may have variables of its own


def _functions(module: ir.Operation) -> dict[str, ir.Operation]:
    ops = (op.operation for op in module.regions[0].blocks[0])
    return {op.attributes["sym_name"].value: op for op in ops if op.name == "util.func"}


def _undeclared(module: ir.Operation) -> Iterator[tuple[ir.Operation, str]]:
    """Each synchronous wrapper, with its declaration in IREE's format."""
    functions = _functions(module)
    for name, wrapper in functions.items():
        body = functions.get(f"{name}$async")
        if body is None or not len(body.regions[0].blocks):
            continue
        entry = body.regions[0].blocks[0]
        inputs = [_type_of(argument) for argument in list(entry.arguments)[:-2]]  # then come two fences
        last = next(op for block in body.regions[0] for op in reversed(block.operations) if op.name == "util.return")
        outputs = [_type_of(value) for value in last.operands]
        arguments, results = (
            ", ".join(f"%{word}{index}: {text}" for index, text in enumerate(types))
            for word, types in (("input", inputs), ("output", outputs))
        )
        yield wrapper.operation, f"sync func @{name}({arguments}) -> ({results})"


def _type_of(value: ir.Value) -> str:
    """The tensor type that a buffer view is imported as or exported from; else the value's own type."""
    for op in (_walk.producer(value), *_walk.users(value)):
        if (
            op is not None
            and op.name in ("hal.tensor.import", "hal.tensor.export")
            and "buffer_view" in str(value.type)
        ):
            return str(op.attributes["target_encoding" if op.name.endswith("import") else "source_encoding"])
    return str(value.type)


def _entries(function: ir.Operation) -> dict[str, ir.Attribute]:
    return {entry.name: entry.attr for entry in function.attributes.get("iree.reflection", ())}


def _record(function: ir.Operation, text: str) -> None:
    """Store a declaration where IREE stores its own, so that a loaded module has it too."""
    with function.context:
        function.attributes["iree.reflection"] = ir.DictAttr.get(_entries(function) | {KEY: ir.StringAttr.get(text)})


def declare(job: "Job") -> None:
    """After the input phase: add to the job's declarations, and in a grafted module to the stored ones too."""
    for function, text in _undeclared(job.module):
        if KEY not in _entries(function):
            job.declarations[function.attributes["sym_name"].value] = text
            if job.is_grafted:
                _record(function, text)


def _is_stateless(module: ir.Operation) -> bool:
    def is_plain(op: ir.Operation) -> bool:
        if op.name == "util.initializer":  # what it computes or loads would be held twice
            return not any("dispatch" in inner.name or "parameter" in inner.name for inner in _walk.nested(op))
        if op.name == "util.func":
            return bool(len(op.regions[0].blocks))
        return op.name in ("util.global", "stream.executable") and not any(name in op.attributes for name in _STATE)

    return not any(name in module.attributes for name in _STATE) and all(
        is_plain(op.operation) for op in module.regions[0].blocks[0]
    )


def describe_arguments(job: "Job") -> None:
    """After the stream phase: note the arguments' names, and those for which a caller's memory can be lent."""
    functions, mark = _functions(job.module), STATELESS * _is_stateless(job.module)
    for name, function in functions.items():
        stored = _entries(function).get(KEY)
        text = job.declarations.get(name) if stored is None else stored.value
        if text is not None and len(function.regions[0].blocks):
            arguments = function.regions[0].blocks[0].arguments
            text = with_read_only(text, [is_read_only(argument, functions) for argument in arguments])
            job.declarations[name] = with_names(text, job.input_names).removesuffix(STATELESS) + mark
            if job.is_grafted:
                _record(function, job.declarations[name])
