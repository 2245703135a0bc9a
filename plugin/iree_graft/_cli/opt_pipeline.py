"""`graft-opt`'s pass pipeline: upstream passes and ours, in any order and at any nesting.

MLIR cannot parse the name of a Python pass, and aborts if one is nested under another op. So the
pipeline is cut into stages at our passes, and those visit their anchors themselves.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from iree.compiler import ir, passmanager

from graft_transforms.passes import PASSES
from iree_graft._cli.arguments import GRAFT_FLAGS, split_flag
from iree_graft._loading import suggest
from iree_graft.errors import UsageError

RULES = "graft-rules"
_ROOTS = ("builtin.module", "any")
_TOKEN = re.compile(r"""\s*("[^"]*"|'[^']*'|[(){},]|[^(){},"'\s]+)""")


@dataclass(frozen=True)
class Element:
    """One pass, under the anchors that lead to it from the module."""

    name: str
    options: str = ""
    anchors: tuple[str, ...] = ()

    @property
    def is_ours(self) -> bool:
        return self.name.startswith("graft-")

    def switches(self) -> dict[str, bool]:
        """The options of one of our passes, as its keyword arguments."""
        found = {}
        for option in self.options.split():
            name, _, value = option.partition("=")
            keyword = name.replace("-", "_")
            if keyword not in PASSES[self.name].switches or value not in ("", "true", "false", "1", "0"):
                raise UsageError(f"{self.name} has no option '{option}'")
            found[keyword] = value not in ("false", "0")
        return found

    def rule_specs(self) -> list[str]:
        """What `graft-rules{rules=A,B}` names."""
        if self.options and not self.options.startswith("rules="):
            raise UsageError(f"{RULES} takes {{rules=R}}, not {{{self.options}}}")
        return [spec.strip("\"'") for spec in self.options.removeprefix("rules=").split(",") if spec]

    def targets(self, module: ir.Operation) -> list[ir.Operation]:
        """The ops that a pass manager would run this pass on."""
        ops = [module]
        for anchor in self.anchors:
            ops = [child for op in ops for child in _children(op) if _is_anchor(child, anchor)]
        return ops


def _children(op: ir.Operation) -> Iterator[ir.Operation]:
    return (child.operation for region in op.regions for block in region for child in block)


def _is_anchor(op: ir.Operation, anchor: str) -> bool:
    return op.has_trait(ir.IsIsolatedFromAboveTrait) if anchor == "any" else op.name == anchor


def parse_pipeline(text: str) -> list[Element]:
    """Reads the value of `--pass-pipeline`."""
    elements, open_anchors = [], []
    name, options, position = "", "", 0
    closed = False
    while found := _TOKEN.match(text, position):
        token, position = found[1], found.end()
        if closed:
            raise UsageError(f"--pass-pipeline goes on after its last ')': {text}")
        if token == "{" and name and not options:
            end = _closing_brace(text, position)
            options, position = text[position:end].strip(), end + 1
        elif token == "(" and name and not options:
            open_anchors.append(name)
            name = ""
        elif token in ",)" and open_anchors:
            if name:
                elements.append(Element(name, options, tuple(open_anchors[1:])))
            name = options = ""
            if token == ")":
                root = open_anchors.pop()
                closed = not open_anchors
        elif not name and token not in "(){},":
            name = token
        else:
            break
    if not closed or root not in _ROOTS:
        raise UsageError(f"--pass-pipeline needs the form 'builtin.module(pass,func.func(pass))', not '{text}'")
    return elements


def _closing_brace(text: str, position: int) -> int:
    depth = 1
    while found := _TOKEN.match(text, position):
        depth += {"{": 1, "}": -1}.get(found[1], 0)
        if not depth:
            return found.start(1)
        position = found.end()
    raise UsageError(f"--pass-pipeline has a '{{' that is never closed: {text}")


def element_of_flag(word: str) -> Element | None:
    """The pass that a flag such as `--cse` names, nested as iree-opt would nest it. Needs a context."""
    name, options = split_flag(word)
    if name == RULES:
        return Element(name, f'rules="{options}"' if options else "")
    if name.startswith("graft-"):
        return None if name in GRAFT_FLAGS else Element(name, options or "")
    if not re.fullmatch(r"[\w-]+", name):
        return None
    try:
        passmanager.PassManager("builtin.module").add(name)
    except ValueError as error:
        if "does not refer to a registered pass" in str(error):
            return None
        if anchor := re.search(r"restricted to '([^']+)'", str(error)):
            return Element(name, options or "", (anchor[1],))
    return Element(name, options or "")


def check(elements: Sequence[Element]) -> None:
    """Refuses a pipeline with a wrong name or option before any of it runs. Needs a context."""
    for element in elements:
        if element.name in PASSES:
            element.switches()
        elif element.is_ours and element.name != RULES:
            raise UsageError(f"there is no pass '{element.name}'; {suggest(element.name, [*PASSES, RULES])}")
        for anchor in element.anchors if element.is_ours else ():
            if anchor != "any" and not ir.Context.current.is_registered_operation(anchor):
                raise UsageError(f"'{element.name}' is nested under '{anchor}', and there is no such op")
    try:
        passmanager.PassManager("builtin.module").add(as_text([e for e in elements if not e.is_ours]))
    except ValueError as error:
        raise UsageError(str(error).strip()) from None


def as_text(elements: Sequence[Element], depth: int = 0) -> str:
    """The elements in MLIR's syntax, without the module's anchor."""
    parts = []
    for anchor, group in groupby(elements, key=lambda element: element.anchors[depth : depth + 1]):
        if anchor:
            parts.append(f"{anchor[0]}({as_text(list(group), depth + 1)})")
        else:
            parts += [f"{e.name}{{{e.options}}}" if e.options else e.name for e in group]
    return ",".join(parts)
