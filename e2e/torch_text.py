"""Modules of single torch ops, spelled as iree-turbine exports them, so that tests need no torch."""

from dataclasses import dataclass

import iree_graft as gr

_CONSTANTS = {bool: "bool", int: "int", float: "float"}


@dataclass(frozen=True)
class Vtensor:
    shape: tuple  # None for a dynamic size
    dtype: str = "f32"

    def __str__(self):
        return f"!torch.vtensor<[{','.join('?' if size is None else str(size) for size in self.shape)}],{self.dtype}>"


def function(name, op, operands, results):
    """Each Vtensor among the operands is an argument. A result given as (type,) is dropped."""
    lines, names, types = [], [], []

    def define(operand):
        if isinstance(operand, list):
            items = [define(item)[0] for item in operand]
            kinds = ", ".join(["!torch.int"] * len(items))
            text = f"torch.prim.ListConstruct {', '.join(items)} : ({kinds}) -> !torch.list<int>"
            kind = "list<int>"
        else:
            kind = _CONSTANTS.get(type(operand), "none")
            literal = {"none": "", "float": f"{operand or 0:e}"}.get(kind, str(operand).lower())
            text = f"torch.constant.{kind} {literal}"
        lines.append(f"%c{len(lines)} = {text}")
        return f"%c{len(lines) - 1}", f"!torch.{kind}"

    for number, operand in enumerate(operands):
        value, type_ = (f"%a{number}", str(operand)) if isinstance(operand, Vtensor) else define(operand)
        names.append(value)
        types.append(type_)
    arguments = ", ".join(f"{value}: {type_}" for value, type_ in zip(names, types, strict=True) if "%a" in value)
    made = ", ".join(str(result[0] if isinstance(result, tuple) else result) for result in results)
    kept = {f"%r#{number}": str(result) for number, result in enumerate(results) if isinstance(result, Vtensor)}
    lines.append(f"%r:{len(results)} = torch.aten.{op} {', '.join(names)} : {', '.join(types)} -> {made}")
    lines.append(f"return {', '.join(kept)} : {', '.join(kept.values())}")
    head = f"func.func @{name}({arguments}) -> ({', '.join(kept.values())})"
    return head + " attributes {torch.assume_strict_symbolic_shapes} {\n" + "\n".join(lines) + "\n}\n"


def compile_all(cases, rules, target, flags=()):
    """`cases` maps names to `function`'s other arguments. Each must be matched once."""
    text = "".join(function(name, *case) for name, case in cases.items())
    module = gr.compile(text, rules=rules, target=target, flags=list(flags))
    assert sum(module.report.matches(rule.name) for rule in rules) == len(cases), module.report
    return module
