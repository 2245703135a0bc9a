"""`graft verify`: rules against their patterns, or a model against stock IREE."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from iree_graft._cli.options import MODEL_HELP, add_tolerance, for_calls, make_parser, parse, show
from iree_graft._types import DTYPES
from iree_graft._verify.api import verify
from iree_graft._verify.values import KINDS
from iree_graft.errors import UsageError, VerifyError


def main(arguments: Sequence[str]) -> int:
    description = "Check each rule against its pattern; or a model with the rules against the model without them."
    parser = make_parser("verify", description, target="each that has a device")
    parser.add_argument("model", nargs="?", type=Path, help=MODEL_HELP)
    add_tolerance(parser)
    parser.add_argument("--effort", type=float, default=1, help="scales the number of cases (default: 1)")
    parser.add_argument("--at", action="append", default=[], metavar="'K=64,65 T=f16'", help="sizes, types and flags")
    parser.add_argument("--constants", type=_words, metavar="w,b", help="the tensors to make constant; may be empty")
    parser.add_argument("--values", type=_words, default=list(KINDS), help=f"some of {','.join(KINDS)}")
    parser.add_argument("--seed", type=int, default=0, help="for other cases")
    options = parse(parser, arguments)
    own = {name: getattr(options, name) for name in ("model", "tolerance", "effort", "constants", "values", "seed")}
    try:
        show(verify(at=list(map(_settings, options.at)), **own, **for_calls(options)), options)
    except VerifyError as error:
        show(error.result, options)
        return 1
    return 0


def _words(text: str) -> list[str]:
    return [word for word in text.split(",") if word]


def _settings(text: str) -> dict[str, list[Any]]:
    pairs = [word.partition("=") for word in text.split()]
    if not pairs or not all(name and values for name, _, values in pairs):
        raise UsageError(f"--at takes NAME=VALUE,… and more of those after spaces, not '{text}'")
    return {name: list(map(_value, _words(values))) for name, _, values in pairs}


def _value(word: str) -> Any:
    try:
        return json.loads({"none": "null"}.get(word.lower(), word.lower()))
    except ValueError:
        return DTYPES.get(word, word)
