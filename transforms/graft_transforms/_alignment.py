"""Which power of two is sure to divide an integer value, and the quotient by it."""

from __future__ import annotations

import re

from iree.compiler import ir

_ALL = 64  # the trailing zeros of 0
_EITHER = {f"arith.{name}" for name in ("addi", "subi", "ori", "remui", "remsi", "minsi", "minui", "maxsi", "maxui")}
_CASTS = {f"arith.{name}" for name in ("index_cast", "index_castui", "extsi", "extui", "trunci")}


def trailing_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1 if number else _ALL


def _constant(value: ir.Value) -> int | None:
    owner = value.owner
    if isinstance(owner, ir.Block) or owner.operation.name != "arith.constant":
        return None
    return int(owner.attributes["value"].value)


def _assumed_zeros(cases: ir.ArrayAttr) -> int:
    """From a `util.assume.int`, which has a case for each call of the dispatch. The bindings do not wrap them."""
    zeros = []
    for case in cases:
        facts = {name: int(number) for name, number in re.findall(r"(\w+) = (\d+)", str(case))}
        zeros.append(trailing_zeros(0 if facts.get("umax") == 0 else facts.get("udiv", 1)))
    return min(zeros, default=0)


class Alignments:
    """Follows `arith` ops, loop counters and IREE's assumptions. No value that it has seen may be erased."""

    def __init__(self) -> None:
        self._zeros: dict[ir.Value, int] = {}
        self._shifted: dict[tuple[ir.Value, int], ir.Value] = {}

    def zeros(self, value: ir.Value) -> int:
        """How many of the lowest bits are sure to be 0."""
        pending = [value]  # no recursion: an unrolled kernel's chains are long
        while pending:
            sources = _sources(pending[-1])
            if unknown := [source for source in sources if source not in self._zeros]:
                pending += unknown
            else:
                last = pending.pop()
                self._zeros[last] = _combine(last, [self._zeros[source] for source in sources])
        return self._zeros[value]

    def shifted(self, value: ir.Value, bits: int, depth: int = 12) -> ir.Value:
        """`value >> bits`, which must be exact. Sums stay sums, so that a driver still finds constant displacements."""
        if bits and (value, bits) not in self._shifted:
            self._shifted[value, bits] = self._shift(value, bits, depth)
        return self._shifted[value, bits] if bits else value

    def _shift(self, value: ir.Value, bits: int, depth: int) -> ir.Value:
        owner = value.owner
        in_block = isinstance(owner, ir.Block)
        name = "" if in_block or not depth else owner.operation.name

        def make(op: str, operands: list[ir.Value], **attributes: ir.Attribute) -> ir.Value:
            return ir.Operation.create(op, [value.type], operands, attributes).result

        def literal(number: int) -> ir.Value:
            return make("arith.constant", [], value=ir.IntegerAttr.get(value.type, number))

        shares = [bits, bits] if name in ("arith.addi", "arith.subi") else []
        if name == "arith.muli":
            second = min(bits, self.zeros(owner.operands[1]))
            shares = [bits - second, second]
        operands = [self.shifted(owner.operands[at], share, depth - 1) for at, share in enumerate(shares)]
        with ir.InsertionPoint.at_block_begin(owner) if in_block else ir.InsertionPoint.after(owner):
            if (number := _constant(value)) is not None:
                return literal(number >> bits)
            return make(name, operands) if shares else make("arith.shrsi", [value, literal(bits)])


def _sources(value: ir.Value) -> list[ir.Value]:
    """The values whose alignment decides this one's."""
    if isinstance(value.owner, ir.Block):
        loop = value.owner.owner.operation
        is_counter = loop.name == "scf.for" and value == value.owner.arguments[0]
        return [loop.operands[0], loop.operands[2]] if is_counter else []
    op = value.owner.operation
    if op.name == "util.assume.int":
        return [op.operands[ir.OpResult(value).result_number]]
    if op.name == "arith.select":
        return list(op.operands)[1:]
    known = op.name in _EITHER or op.name in _CASTS or op.name in ("arith.muli", "arith.shli", "arith.divui")
    return list(op.operands) if known else []


def _combine(value: ir.Value, zeros: list[int]) -> int:
    if isinstance(value.owner, ir.Block):
        return min(zeros, default=0)
    op = value.owner.operation
    if (number := _constant(value)) is not None:
        return trailing_zeros(number)
    if op.name == "util.assume.int":
        return max(zeros[0], _assumed_zeros(op.attributes["assumptions"][ir.OpResult(value).result_number]))
    if op.name == "arith.muli":
        return min(sum(zeros), _ALL)
    if op.name == "arith.shli":
        return zeros[0] + (_constant(op.operands[1]) or 0)
    if op.name == "arith.divui":
        divisor = _constant(op.operands[1])
        return max(0, zeros[0] - trailing_zeros(divisor)) if divisor and divisor.bit_count() == 1 else 0
    promises = [op.attributes[name].value for name in ("stream.alignment", "alignment") if name in op.attributes]
    is_argument = op.name in _CASTS or op.name == "hal.interface.constant.load"
    return max([min(zeros, default=0), *map(trailing_zeros, promises if is_argument else [])])
