"""Refuses C that would overflow a worker's stack, which at run time would kill the process."""

import re
from collections.abc import Iterable

from iree_graft.errors import KernelError

LIMIT = 96 * 1024  # of a local-task worker's 128 KB; the rest is for the runtime and for libraries

_FUNCTION = re.compile(r"^[0-9a-f]+ <([^>]+)>:$", re.MULTILINE)
# A branch that is already resolved, or the relocation of one that is not.
_REFERENCE = re.compile(r"<([\w.]+)>$|\sR_\w+\s+(?:\.text\.)?([\w.]+)", re.MULTILINE)
# How x86-64 code makes its frame: at once, or by probing down to a limit.
_FRAME = re.compile(r"sub\s+\$0x([0-9a-f]{1,8}),%rsp|lea\s+-0x([0-9a-f]+)\(%rsp\),%r11")


def check(entry: str, disassembly: str, usage: Iterable[str]) -> None:
    """`disassembly` is `objdump -dr`'s. `usage` has the lines of `-fstack-usage`, which objects come without."""
    _, *pieces = _FUNCTION.split(disassembly)
    code: dict[str, str] = {}
    for symbol, text in zip(pieces[::2], pieces[1::2], strict=True):
        code[_source_name(symbol)] = code.get(_source_name(symbol), "") + text
    frames = {name: max((int(a or b, 16) for a, b in _FRAME.findall(text)), default=0) for name, text in code.items()}
    places = {}
    for line in usage:
        where, size, kind = line.rsplit("\t", 2)
        place, _, symbol = where.rpartition(":")
        if (name := _source_name(symbol)) in code:
            if kind == "dynamic":
                raise KernelError(
                    f"{place}: '{name}' has a variable-length array or calls alloca, so it could overflow a "
                    f"worker's stack; give the array a fixed size, or use an Out parameter as scratch space"
                )
            frames[name], places[name] = max(frames[name], int(size)), f"{place}: "

    deepest: dict[str, list[str]] = {}

    def total(chain: list[str]) -> int:
        return sum(frames[name] for name in chain)

    def descend(name: str) -> list[str]:
        if name not in deepest:
            deepest[name] = []  # recursion counts once
            callees = {_source_name(a or b) for a, b in _REFERENCE.findall(code[name])} & code.keys()
            deepest[name] = [name, *max(map(descend, sorted(callees)), key=total, default=[])]
        return deepest[name]

    chain = descend(entry)[1:]
    if total(chain) > LIMIT:
        largest = max(chain, key=frames.__getitem__)
        calls = " calls ".join(f"'{name}' ({frames[name]} bytes)" for name in chain)
        raise KernelError(
            f"{places.get(largest, '')}{calls} needs more than the {LIMIT} bytes of stack that a worker can spare; "
            "use an Out parameter as scratch space"
        )


def _source_name(symbol: str) -> str:
    """Compilers name their copies and parts of `f` as `f.constprop.0` or `f.cold`."""
    return symbol.partition(".")[0]
