"""The passes by name, and how to put one in an MLIR pass manager beside upstream's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from iree.compiler import ir, passmanager

from graft_transforms import codegen
from graft_transforms.expand_strided_metadata import expand_strided_metadata
from graft_transforms.flatten_memref_subspan import Refusal, flatten_memref_subspan
from graft_transforms.lower_codegen import lower_codegen
from graft_transforms.protect_offsets import protect_offsets


@dataclass(frozen=True)
class PassInfo:
    run: Callable[..., list[Refusal] | None]
    summary: str
    switches: tuple[str, ...] = ()  # boolean keyword arguments of `run`


PASSES = {
    "graft-protect-offsets": PassInfo(protect_offsets, "Replace ops that would fold a binding's offset away"),
    "graft-expand-strided-metadata": PassInfo(expand_strided_metadata, "Push the codegen op through views"),
    "graft-lower-codegen": PassInfo(lower_codegen, "Resolve the codegen op, once offsets are final"),
    "graft-flatten-memref-subspan": PassInfo(flatten_memref_subspan, "Make buffers 1-D", ("packed_i1",)),
    "graft-simplify-codegen": PassInfo(codegen.simplify, "CSE and DCE for the codegen op"),
}


def add_pass(
    manager: passmanager.PassManager,
    name: str,
    *,
    on_refusal: Callable[[Refusal], None] | None = None,
    **switches: bool,
) -> None:
    """Appends the pass `name` of `PASSES`. It runs on the op that the manager runs on.

    Malformed IR fails the pass with a diagnostic. `on_refusal` hears of each buffer left unflattened.
    """
    info = PASSES[name]
    if unknown := sorted(set(switches) - set(info.switches)):
        raise TypeError(f"{name} has no option '{unknown[0]}'")

    def run(op: ir.Operation, handle: passmanager.ExternalPass) -> None:
        try:
            refusals = info.run(op, **switches)
        except codegen.TransformError as error:
            error.location.emit_error(error.message)
            handle.signal_pass_failure()
            return
        if on_refusal is not None:
            for refusal in refusals or ():
                on_refusal(refusal)

    manager.add(run, name=name, argument=name, description=info.summary)
