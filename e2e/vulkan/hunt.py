"""A longer run of the random programs: python e2e/vulkan/hunt.py FIRST LAST [iree-compile flags]."""

import re
import sys
from collections import Counter

from random_programs import Program

import iree_graft as gr

BATCH = 20
MENDS = Counter()


def faults(programs, flags=()):
    """What goes wrong, by program. They are compiled together; an error's line tells which of them to leave out."""
    try:
        module = gr.compile("".join(program.text for program in programs), rules=[], target="vulkan", flags=flags)
    except gr.CompileError as error:
        owners = [program for program in programs for _ in program.text.splitlines()]
        errors = re.findall(r"^model\.mlir:(\d+):\d+: (.{0,200})", str(error), re.MULTILINE)
        if not errors:
            raise
        failed = {owners[int(line) - 1]: text for line, text in reversed(errors)}
        rest = faults([program for program in programs if program not in failed], flags)
        return rest | {program.name: f"{program.steps}: {text}" for program, text in failed.items()}
    MENDS.update(mend.kind for mend in module.report.mends)
    return {program.name: f"{program.steps}: wrong" for program in programs if not program.is_right(module)}


if __name__ == "__main__":
    first, last, found = int(sys.argv[1]), int(sys.argv[2]), 0
    for start in range(first, last, BATCH):
        for name, fault in faults(
            [Program(seed) for seed in range(start, min(start + BATCH, last))], sys.argv[3:]
        ).items():
            found += 1
            print(name, fault, flush=True)
    print(f"{found} of {last - first} programs fail; mends: {dict(MENDS)}")
    sys.exit(bool(found))
