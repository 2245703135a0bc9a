"""What `graft-opt` does with its command line: reads the input, runs the pipeline on each piece, prints."""

import io
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from iree.compiler import ir
from iree.compiler.tools import binaries

from graft_transforms import codegen
from graft_transforms.passes import PASSES
from iree_graft import _driver, _files, _iree_compiler
from iree_graft._cli import opt_pipeline
from iree_graft._cli.arguments import GRAFT_FLAGS, CommandLine, split_flag
from iree_graft._cli.opt_diagnostics import Expectations
from iree_graft._cli.opt_pipeline import RULES, Element
from iree_graft._cli.opt_stages import Stages
from iree_graft._iree_compiler import Invocation, Session
from iree_graft._report import Report
from iree_graft.errors import UsageError

_MARKER = "// -----"
_OP_NAME = codegen.ExtractStridedMetadataOp.OPERATION_NAME
_INFORMATION = re.compile(r"h|help(-.*)?|version|show-dialects|list-passes")
_RULE_FLAGS = (RULES, "graft-kernels", "graft-require", "graft-report")
# These belong to a part of iree-opt that the compiler library does not offer.
_STOCK_ONLY = re.compile(
    r"no-implicit-module|irdl-file|run-reproducer|verify-roundtrip|load-(pass|dialect)-plugin|remarks?-.*"
    r"|(log|profile)-.*actions.*|mlir-generate-reproducer|elide-resource-data-from-bytecode"
)


def main(words: Sequence[str], line: CommandLine) -> int:
    if asked := [name for name, _ in map(split_flag, line.rest) if _INFORMATION.fullmatch(name)]:
        if asked[0].startswith("h"):
            _print_help()
        return _run_stock(line, None)
    path = _input_path(line.rest)
    data = sys.stdin.buffer.read() if path == "-" else _read(path)
    pipelines = line.all("pass-pipeline") + line.all("p")
    # Bytecode spells the dialect and the op apart.
    has_op = _OP_NAME.encode() in data or (_is_bytecode(data) and b"\0codegen\0" in data)
    if not (has_op or any(name.startswith("graft-") for name in line.taken) or "graft-" in "".join(pipelines)):
        return _run_stock(line, data if path == "-" else None)

    _refuse_foreign_flags(line)
    with ir.Context():
        flagged = [(word, opt_pipeline.element_of_flag(word)) for word in _joined(words)]
        elements = _pipeline([element for _, element in flagged if element is not None], pipelines)
        opt_pipeline.check(elements)
    stages = Stages(elements, line)
    pass_flags = {word for word, element in flagged if element is not None}
    flags = [word for word in line.rest if word not in pass_flags and word not in (path, "--")]
    if "verify-diagnostics" in line.taken:
        flags.append("--mlir-print-op-on-diagnostic=false")
    _iree_compiler.set_process_flags(flags + stages.upstream_print_flags)
    if line.switch("dump-pass-pipeline"):
        print(f"builtin.module({opt_pipeline.as_text(elements)})", file=sys.stderr)
    return _Run(line, stages, "<stdin>" if path == "-" else path, has_op).process(data)


class _Run:
    def __init__(self, line: CommandLine, stages: Stages, name: str, has_op: bool) -> None:
        self._line = line
        self._stages = stages
        self._name = name
        self._report = Report()
        self._session = Session()
        self._session.context.allow_unregistered_dialects = has_op or line.switch("allow-unregistered-dialect")

    def process(self, data: bytes) -> int:
        line = self._line
        marker = line.last("output-split-marker", _MARKER).encode() + b"\n"
        try:
            with _files.replacing(line.last("o", "-")) as file:
                succeeded = True
                for index, piece in enumerate(self._pieces(data)):
                    output = self._process_piece(piece)
                    succeeded &= output is not None
                    file.write((marker if index else b"") + (output or b""))
                    file.flush()
                if line.all("graft-report"):
                    with _files.replacing(line.last("graft-report")) as report_file:
                        report_file.write(self._report.to_json().encode())
                if not succeeded:
                    raise _driver.Failed
                _driver.check_required(line.all("graft-require"), self._stages.steps, self._report)
        except _driver.Failed:
            return 1
        return 0

    def _pieces(self, data: bytes) -> list[bytes]:
        if "split-input-file" not in self._line.taken or _is_bytecode(data):
            return [data]
        marker = (self._line.last("split-input-file") or _MARKER).encode()
        pieces, lines_before = [], 0
        for piece in re.split(re.escape(marker) + rb"(?!-|// IR Dump)", data):
            pieces.append(b"\n" * lines_before + piece)  # so that locations name the file's own lines
            lines_before += piece.count(b"\n")
        return pieces

    def _process_piece(self, piece: bytes) -> bytes | None:
        """What to print for the piece; None if it failed."""
        expectations = None
        if "verify-diagnostics" in self._line.taken:
            only_expected = self._line.choice("verify-diagnostics", ["", "all", "only-expected"]) == "only-expected"
            expectations = Expectations(self._name, piece.decode(errors="replace"), only_expected=only_expected)
        context = self._session.context
        # An invocation's console handler, once attached, would take diagnostics before ours.
        with Invocation(self._session, console=expectations is None) as invocation:
            invocation.set_verify(self._line.switch("verify-each", True))
            with nullcontext() if expectations is None else expectations.listening(context):
                output = self._transform(invocation, piece)
        if expectations is None:
            return output
        for failure in (failures := expectations.failures()):
            print(failure, file=sys.stderr)
        return None if failures else output or b""

    def _transform(self, invocation: Invocation, piece: bytes) -> bytes | None:
        if not invocation.parse(self._session.wrap(piece, self._name)):
            return None
        module = invocation.module
        try:
            self._verify(module)
        except codegen.TransformError as error:
            error.location.emit_error(error.message)
            return None
        if not self._stages.run(invocation, self._report):
            return None
        if not self._line.switch("emit-bytecode"):
            return f"{module.get_asm()}\n".encode()
        version = self._line.last("emit-bytecode-version")
        if version and not version.isdecimal():
            raise UsageError(f"--emit-bytecode-version takes an integer, not '{version}'")
        buffer = io.BytesIO()
        try:
            module.write_bytecode(buffer, int(version) if version else None)
        except ValueError as error:
            raise UsageError(str(error)) from None
        return buffer.getvalue()

    def _verify(self, module: ir.Operation) -> None:
        codegen.verify(module)
        context = module.context
        if context.allow_unregistered_dialects and not self._line.switch("allow-unregistered-dialect"):
            for op in codegen.all_ops(module):
                name = op.name
                if name != _OP_NAME and not context.is_registered_operation(name):
                    raise codegen.TransformError(op.location, f"'{name}' needs --allow-unregistered-dialect")


def _pipeline(from_flags: list[Element], pipelines: Sequence[str]) -> list[Element]:
    if not pipelines:
        return from_flags
    if len(pipelines) > 1 or any(element.name != RULES for element in from_flags):
        raise UsageError("--pass-pipeline cannot be combined with a second one, nor with flags that name a pass")
    elements = opt_pipeline.parse_pipeline(pipelines[0])
    # The flag's rules run where the pipeline has a bare `graft-rules`, or else first.
    is_placed = any(element.name == RULES and not element.options for element in elements)
    return elements if is_placed else from_flags + elements


def _joined(words: Sequence[str]) -> list[str]:
    """The words, with `--graft-rules R` written as `--graft-rules=R`."""
    joined: list[str] = []
    for word in words:
        if joined and split_flag(joined[-1]) == (RULES, None):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _refuse_foreign_flags(line: CommandLine) -> None:
    for name in line.taken:
        if name in GRAFT_FLAGS and name not in _RULE_FLAGS:
            raise UsageError(f"--{name} is a flag of `graft compile`; here the pipeline says what runs")
    for name, _ in map(split_flag, line.rest):
        if _STOCK_ONLY.fullmatch(name):
            raise UsageError(f"--{name} cannot be combined with graft's passes, rules or op")


def _input_path(words: Sequence[str]) -> str:
    """A word after a flag may be that flag's value. It is the input only if nothing else is, and it exists."""
    plain = [i for i, word in enumerate(words) if not split_flag(word)[0] and word != "--"]
    certain = [i for i in plain if i == 0 or not words[i - 1].startswith("--") or "=" in words[i - 1]]
    found = certain or [i for i in plain if words[i] == "-" or Path(words[i]).exists()] or plain
    if len(found) > 1:
        raise UsageError(f"expected one input file; found {', '.join(words[i] for i in found)}")
    return words[found[0]] if found else "-"


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"cannot open input file '{path}': {error.strerror}") from None


def _is_bytecode(data: bytes) -> bool:
    return data.startswith(b"ML\xefR")


def _run_stock(line: CommandLine, stdin: bytes | None) -> int:
    """Where nothing of ours is involved, iree-opt itself does the work, so that every flag keeps its meaning."""
    own = {name: values for name, values in line.taken.items() if not name.startswith(("graft-", "iree-"))}
    flags = [f"--{name}={value}" if value else f"--{name}" for name, values in own.items() for value in values]
    environment = dict(os.environ)
    plugins = environment.pop("IREE_LOAD_PLUGINS", "").split(",")
    flags += [f"--iree-load-plugin={path}" for path in plugins if path and "iree_graft_loader" not in path]
    sys.stdout.flush()
    command = [binaries.find_tool("iree-opt"), *flags, *line.rest]
    status = subprocess.run(command, input=stdin, env=environment, check=False).returncode
    return status if status >= 0 else 128 - status


def _print_help() -> None:
    rows = {f"{name}=<{GRAFT_FLAGS[name][0]}>": GRAFT_FLAGS[name][1] for name in _RULE_FLAGS}
    rows |= {name: info.summary for name, info in PASSES.items()}
    print("iree-graft options and passes:\n")
    print("".join(f"  --{flag:<30} - {text}\n" for flag, text in rows.items()))
