"""Runs `graft-opt`'s pipeline on one module, and prints the IR around our passes as MLIR does around its own."""

import dataclasses
import sys
from collections.abc import Sequence
from itertools import groupby
from typing import NoReturn

from iree.compiler import ir, passmanager

from graft_transforms import codegen
from graft_transforms.flatten_memref_subspan import Refusal
from graft_transforms.passes import PASSES, add_pass
from iree_graft import _driver
from iree_graft._apply import apply_rules
from iree_graft._cli.arguments import CommandLine, split_flag
from iree_graft._cli.opt_pipeline import RULES, Element, as_text
from iree_graft._iree_compiler import Invocation, emit_remark
from iree_graft._loading import load_rules
from iree_graft._report import Report
from iree_graft._scope import Scope
from iree_graft.errors import UsageError

# What these upstream passes would do to the codegen op if it were registered.
_ON_BEHALF = {"cse": codegen.simplify, "canonicalize": codegen.eliminate_dead}


class Stages:
    def __init__(self, elements: Sequence[Element], line: CommandLine) -> None:
        self._elements = _merge_rules(elements)
        self._verifies = line.switch("verify-each", True)
        self._rules = {e: load_rules(e.rule_specs() or line.all(RULES)) for e in self._elements if e.name == RULES}
        if any(not e.options and not line.all(RULES) for e in self._rules):
            raise UsageError(f"the pipeline has '{RULES}', but neither it nor --{RULES} names any rules")
        self.steps = [step for steps in self._rules.values() for step in steps]
        _driver.check_required(line.all("graft-require"), self.steps)

        self._switches = {name for name, value in map(split_flag, line.rest) if value not in ("0", "false")}
        self._printed: dict[str, list[str]] = {}
        self._kernels = _driver.kernel_files(line.all("graft-kernels"))
        self.upstream_print_flags = []
        for when in ("before", "after"):
            names = [name for value in line.all(f"mlir-print-ir-{when}") for name in value.split(",")]
            self._printed[when] = names
            upstream = [name for name in names if name not in (*PASSES, RULES)]
            self.upstream_print_flags += [f"--mlir-print-ir-{when}={name}" for name in upstream]

    def run(self, invocation: Invocation, report: Report) -> bool:
        """False means that a pass failed, and has emitted diagnostics."""
        module = invocation.module
        module.context.load_all_available_dialects()
        scope = _driver.make_scope(invocation, report)
        scope.kernels = self._kernels
        for is_ours, group in groupby(self._elements, key=lambda element: element.is_ours):
            if not is_ours:
                if not _run_upstream(invocation, list(group)):
                    return False
                continue
            for element in group:
                if not all(self._run_ours(element, op, scope) for op in element.targets(module)):
                    return False
        return True

    def _run_ours(self, element: Element, op: ir.Operation, scope: Scope) -> bool:
        if self._is_printed("before", element):
            self._print("Before", element, op, scope.module)
        before = op.get_asm() if "mlir-print-ir-after-change" in self._switches else None
        succeeded = True
        if element.name == RULES:
            nested = dataclasses.replace(scope, module=op, find_target=_no_kernels) if element.anchors else scope
            apply_rules(nested, self._rules[element])
        else:
            succeeded = self._run_pass(element, op)
        if "mlir-print-ir-after-failure" in self._switches:
            is_printed = not succeeded
        else:
            is_printed = self._is_printed("after", element) and (before is None or before != op.get_asm())
        if is_printed:
            self._print("After", element, op, scope.module)
        return succeeded

    def _run_pass(self, element: Element, op: ir.Operation) -> bool:
        manager = passmanager.PassManager("any", op.context)
        manager.enable_verifier(self._verifies)
        add_pass(manager, element.name, on_refusal=_remark, **element.switches())
        try:
            manager.run(op)
        except ir.MLIRError as error:  # it has taken the diagnostics
            for diagnostic in error.error_diagnostics:
                diagnostic.location.emit_error(diagnostic.message)
            return False
        return True

    def _is_printed(self, when: str, element: Element) -> bool:
        return f"mlir-print-ir-{when}-all" in self._switches or element.name in self._printed[when]

    def _print(self, when: str, element: Element, op: ir.Operation, module: ir.Operation) -> None:
        subject, text = "", op.get_asm(use_local_scope=bool(element.anchors))
        if "mlir-print-ir-module-scope" in self._switches:
            symbol = f": @{op.attributes['sym_name'].value}" if "sym_name" in op.attributes else ""
            subject, text = f" ('{op.name}' operation{symbol})", module.get_asm()
        print(f"// -----// IR Dump {when} {element.name}{subject} //----- //\n{text}\n", file=sys.stderr, flush=True)


def _run_upstream(invocation: Invocation, elements: Sequence[Element]) -> bool:
    module, waiting = invocation.module, []
    for element in elements:
        if element.name not in _ON_BEHALF or not codegen.find_ops(module):
            waiting.append(element)
            continue
        # Before the pass, so that it can clean up after ours; after it, for what it has merged or left unused.
        for stage in (waiting, [element]):
            if stage and not invocation.run_pipeline(as_text(stage)):
                return False
            for op in element.targets(module):
                _ON_BEHALF[element.name](op)
        waiting = []
    return not waiting or invocation.run_pipeline(as_text(waiting))


def _merge_rules(elements: Sequence[Element]) -> list[Element]:
    """Rules that stand side by side run together, to one fixed point, as they do in a compile."""
    merged: list[Element] = []
    for element in elements:
        last = merged[-1] if merged else None
        if (
            last
            and last.name == element.name == RULES
            and last.anchors == element.anchors
            and last.options
            and element.options
        ):
            merged[-1] = dataclasses.replace(last, options=f"{last.options},{element.options.removeprefix('rules=')}")
        else:
            merged.append(element)
    return merged


def _remark(refusal: Refusal) -> None:
    emit_remark(refusal.location, refusal.message)


def _no_kernels() -> NoReturn:
    raise UsageError(f"a kernel needs an executable in the module; do not nest '{RULES}' for rules that call one")
