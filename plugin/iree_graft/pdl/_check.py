"""Checks a pattern before MLIR sees it. MLIR would crash on these mistakes, or match nothing."""

import contextlib
import importlib
import string
from collections.abc import Iterator, Mapping
from difflib import get_close_matches

from iree.compiler import ir
from iree.compiler.dialects import pdl

from iree_graft._loading import suggest
from iree_graft._transaction import is_known, location_of
from iree_graft.pdl._builtins import CONSTRAINTS, REWRITES
from iree_graft.pdl._natives import Native
from iree_graft.pdl._pattern import Pattern, constant, refuse, text, type_variable

MAX_OPS = 200  # matching recurses once for each
_DECLARATIONS = pdl.OperandOp | pdl.OperandsOp | pdl.AttributeOp | pdl.TypeOp | pdl.TypesOp


@contextlib.contextmanager
def diagnosed(fallback: ir.Location) -> Iterator[None]:
    """Turn the first complaint of MLIR's parser or verifier into our error."""
    try:
        yield
    except ir.MLIRError as error:
        first = next(iter(error.error_diagnostics), None)
        location = location_of(first) if first else fallback
        is_precise = isinstance(location, ir.FileLineColLoc) and location.start_line
        refuse(location if is_precise else fallback, f"invalid PDL: {first.message if first else error}")


def check(pattern: Pattern, given: Mapping[str, Native]) -> dict[str, Native]:
    """Returns the natives that the pattern calls."""
    if len(pattern.operations) > MAX_OPS:
        refuse(pattern.op.location, f"a pattern may match {MAX_OPS} ops, and this one has {len(pattern.operations)}")
    for op in pattern.match + pattern.steps:
        if isinstance(op, pdl.OperationOp) and op.opName is not None and not is_known(name := text(op, "opName")):
            refuse(op.location, f"there is no op '{name}'{_nearest_op(name)}")
    _check_bound(pattern)
    changing = pdl.ReplaceOp | pdl.EraseOp | pdl.ApplyNativeRewriteOp
    if not text(pattern.rewrite, "name") and not any(isinstance(op, changing) for op in pattern.steps):
        refuse(pattern.rewrite.location, "this rewrite replaces and erases nothing")

    used = {}
    for call, name, arguments in pattern.calls():
        is_constraint = isinstance(call, pdl.ApplyNativeConstraintOp)
        builtins = CONSTRAINTS if is_constraint else REWRITES
        known = {**builtins, **given}
        if name not in known:
            noun = "constraint" if is_constraint else "rewrite"
            refuse(call.location, f"there is no native {noun} '{name}'; {suggest(name, known)}")
        if is_constraint and call.isNegated.value and len(call.results):
            refuse(call.location, "a negated constraint cannot have results")
        used[name] = known[name]
        known[name].check(call, arguments)
        kinds = known[name].result_kinds()
        declared = ", ".join(str(result.type) for result in call.results)
        if kinds is not None and (promised := ", ".join(f"!pdl.{kind}" for kind in kinds)) != declared:
            refuse(call.location, f"'{name}' returns ({promised}), and the call declares ({declared})")
    return used


def _check_bound(pattern: Pattern) -> None:
    bound = {variable for op in pattern.operations for variable in op.operands}
    bound |= {type_variable(variable) for variable in bound}
    # In the rewrite, a type that is left open is inferred by the op that has it as a result.
    bound |= {
        variable
        for op in pattern.steps
        if isinstance(op, pdl.OperationOp)
        for variable in op.typeValues
        if variable.owner.opview in pattern.steps
    }
    for op in pattern.match + pattern.steps:
        if isinstance(op, _DECLARATIONS) and op.result not in bound and constant(op.result) is None:
            refuse(op.location, "no op of the pattern has this variable, so nothing gives it a value")


def _nearest_op(name: str) -> str:
    # MLIR cannot list its ops, and only some dialects have Python classes; so try every one-letter change too.
    letters = ["", *string.ascii_letters, *string.digits, "_", "."]
    cuts = [(name[:at], name[at:]) for at in range(len(name) + 1)]
    edits = {head + letter + tail[skip:] for head, tail in cuts for letter in letters for skip in (0, 1)}
    edits |= {head + tail[1::-1] + tail[2:] for head, tail in cuts}
    names = set(filter(ir.Context.current.is_registered_operation, edits))
    with contextlib.suppress(ImportError, ValueError):
        dialect = importlib.import_module(f"iree.compiler.dialects.{name.partition('.')[0]}")
        names |= {getattr(member, "OPERATION_NAME", "") for member in vars(dialect).values()}
    close = get_close_matches(name, sorted(known for known in names if isinstance(known, str)), n=1)
    return f"; did you mean '{close[0]}'?" if close else ""
