"""`graft compile`, which is also what `iree-compile` becomes when it loads the plugin."""

import contextlib
import functools
import re
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from iree.compiler import api, ir

from iree_graft import _driver, _files, _iree_compiler, _reads, _terminal, _tunable
from iree_graft._apply import Printing
from iree_graft._cli.arguments import GRAFT_FLAGS, CommandLine, split_flag
from iree_graft._iree_compiler import Invocation, Session
from iree_graft._loading import load_rules
from iree_graft._onnx import import_onnx, is_onnx, parse_sizes
from iree_graft._phases import PHASES
from iree_graft._report import Report
from iree_graft.errors import UsageError

_INFORMATION = re.compile(r"h|help(-.*)?|version|iree-list-plugins|iree-hal-list-target-backends")
_NAMES_AN_INPUT = re.compile(r"(spec-filename|spec-path|parameter-import|dialect-library|substitute-executable-\w+)$")
_FORMATS = {"vm-bytecode": "VMBytecode", "vm-c": "VMCSource", "vm-asm": "IR"}


def main(line: CommandLine) -> int:
    if asked := [name for name, _ in map(split_flag, line.rest) if _INFORMATION.fullmatch(name)]:
        return _inform(asked[0], line)
    if line.all("graft-depfile"):
        _reads.watch_python()
    is_printing = any("print" in split_flag(word)[0] for word in line.rest)
    with (
        _reads.recording(line.files) as reads,
        contextlib.nullcontext() if is_printing else _terminal.shown(),
        _tunable.using(line.last("graft-tuning") or None),
    ):
        try:
            _Job(line, reads).run()
        except _driver.Failed:
            return 1
    return 0


class _Job:
    def __init__(self, line: CommandLine, reads: Collection[Path]) -> None:
        self._line, self._reads, self._report = line, reads, Report()
        self._path, flags = _take_input(line.rest)
        self._plan = _plan(line)
        self._kind = _output_kind(line, self._plan)
        _driver.check_required(line.all("graft-require"), self._plan.steps)
        _check_outputs(line, self._path)
        _iree_compiler.set_process_flags(flags)
        self._session = Session()  # the process is about to end, so nothing here is freed
        for name, _, value in (flag.partition("=") for flag in flags):  # IREE reads these files itself
            if _NAMES_AN_INPUT.search(name):
                _reads.note(value.rpartition("=")[2])

    def run(self) -> None:
        line, session = self._line, self._session
        # The draft of the output is made late, so that a compile that is killed leaves nothing behind.
        with contextlib.ExitStack() as stack:

            @functools.cache
            def output() -> api.Output:
                file = stack.enter_context(_files.replacing(line.last("o", "-")))
                return stack.enter_context(_iree_compiler.open_output(file.fileno()))

            results = [self._compile(source, output) for source in self._sources()]
            self._write("graft-report", lambda: self._report.to_json().encode())
            if not all(results):
                raise _driver.Failed
            _driver.check_required(line.all("graft-require"), self._plan.steps, self._report)
            self._write("graft-depfile", lambda: _reads.depfile(line.last("o"), self._reads))
        if line.all("remarks-filter"):
            session.context.finalize_remarks()

    def _write(self, flag: str, content: Callable[[], bytes]) -> None:
        if self._line.all(flag):
            data = content()
            with _files.replacing(self._line.last(flag)) as file:
                file.write(data)

    def _sources(self) -> Sequence[api.Source | ir.Module]:
        sizes = parse_sizes(self._line.all("graft-size"))
        if is_onnx(self._path):
            return [import_onnx(self._path, self._session.context, sizes)]
        if sizes:
            raise UsageError("--graft-size is for an .onnx file")
        source = self._session.open(self._path)
        return self._session.split(source) if self._line.switch("split-input-file") else [source]

    def _compile(self, source: api.Source | ir.Module, output: Callable[[], api.Output]) -> bool:
        line = self._line
        with Invocation(self._session) as invocation:
            invocation.set_verify(line.switch("verify", True))
            if pattern := line.last("remarks-filter"):
                invocation.set_remarks(pattern, line.last("remarks-output-file", "mlir-remarks.yaml"))
            if not (invocation.adopt(source.operation) if isinstance(source, ir.Module) else invocation.parse(source)):
                return False
            try:
                _driver.run(invocation, self._plan, self._report)
            except _driver.Failed:
                return False
            return invocation.write(output(), *self._kind)


def _check_outputs(line: CommandLine, model: str) -> None:
    if line.all("graft-depfile") and line.last("o", "-") == "-":
        raise UsageError("--graft-depfile needs an output file; name one with -o")
    for flag in ("o", "graft-report", "graft-depfile"):
        for name in line.all(flag)[-1:]:
            _files.check_writable(name)
            if flag != "o" and name != "-" and _files.real(name) == _files.real(model):
                raise UsageError(f"--{flag} would overwrite the model, {model}")


def _plan(line: CommandLine) -> _driver.Plan:
    return _driver.Plan(
        default_phase=line.choice("graft-phase", ["input", *(phase for phase in PHASES if phase != "input")]),
        flatten_all=line.choice("graft-flatten", ["", "all"]) == "all",
        first=line.choice("compile-from", PHASES),
        last=line.choice("compile-to", ["end", *PHASES[:-1]]),
        mode=line.choice("compile-mode", ["std", "vm", "hal-executable", "precompile"]),
        dump_folder=line.last("dump-compilation-phases-to"),
        printing=Printing(_printed(line, "before"), _printed(line, "after")),
        kernels=_driver.kernel_files(line.all("graft-kernels")),
        steps=load_rules(line.all("graft-rules")),
    )


def _printed(line: CommandLine, when: str) -> bool:
    flags = map(split_flag, line.rest)
    return any(name == f"mlir-print-ir-{when}-all" and value in (None, "1", "true") for name, value in flags)


def _output_kind(line: CommandLine, plan: _driver.Plan) -> tuple[str] | tuple[str, int]:
    kind = _FORMATS[line.choice("output-format", list(_FORMATS))]
    if plan.last != "end" or plan.mode == "precompile":
        kind = "IR"
    elif plan.mode == "hal-executable":
        kind = "HALExecutable"
    if kind != "IR" or not line.switch("emit-mlir-bytecode"):
        return (kind,)
    if not re.fullmatch(r"-?\d{1,9}", version := line.last("emit-mlir-bytecode-version", "-1")):
        raise UsageError(f"--emit-mlir-bytecode-version takes an integer, not '{version}'")
    return "IRBytecode", int(version)


def _take_input(arguments: Sequence[str]) -> tuple[str, list[str]]:
    """The input file, and the flags around it."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    words = [index for index in range(end) if not split_flag(arguments[index])[0]] + [*range(end + 1, len(arguments))]

    def open_flag(index: int) -> str:
        """The name of the flag whose value this word could be."""
        name, value = split_flag(arguments[index - 1]) if 0 < index < end else ("", None)
        return name if value is None else ""

    inputs = [index for index in words if not open_flag(index)]
    if not inputs and len(words) > 1:  # only IREE knows which flags take a value
        from iree_graft._stock import flags_with_values

        valued = flags_with_values()
        inputs = [index for index in words if open_flag(index) not in valued]
    inputs = inputs or words
    if len(inputs) != 1:
        found = ", ".join(arguments[index] for index in inputs) or "none"
        raise UsageError(f"expected one input file, or - for standard input; found {found}")
    return arguments[inputs[0]], [word for index, word in enumerate(arguments[:end]) if index != inputs[0]]


def _inform(asked: str, line: CommandLine) -> int:
    if asked.startswith("h"):
        print("iree-graft options:\n")
        for name, (value, text) in GRAFT_FLAGS.items():
            print(f"  {f'--{name}=<{value}>':<26} - {text}")
        print()
    sys.stdout.flush()
    return _iree_compiler.run_stock_compiler(line.rest)
