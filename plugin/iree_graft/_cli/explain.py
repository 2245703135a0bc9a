"""`graft explain`: what each rule matched, what it nearly matched, and where the time goes."""

from collections.abc import Sequence
from pathlib import Path

from iree_graft._cli.options import MODEL_HELP, for_calls, for_compile, make_parser, parse
from iree_graft._loading import load_rules
from iree_graft._measure.profile import profile
from iree_graft._subject import Subject


def main(arguments: Sequence[str]) -> int:
    parser = make_parser("explain", "Say what each rule matched and nearly matched, and where the time goes.")
    parser.add_argument("model", type=Path, help=MODEL_HELP)
    parser.add_argument("--profile", action="store_true", help="run the model and time each dispatch; --input does too")
    parser.add_argument("--all", action="store_true", help="list every match, miss and dispatch")
    options = parse(parser, arguments)
    limit = None if options.all else 3
    if options.profile or options.input:
        found = profile(options.model, **for_calls(options))
        table = found.table(None, None) if options.all else found.table()
        print(found.to_json().rstrip() if options.json else f"{found.report.explain(limit)}\n\n{table}")
    else:
        keywords = for_compile(options)
        steps = load_rules(keywords.pop("rules"))
        report = Subject(options.model, **keywords).report(steps)
        print(report.to_json().rstrip() if options.json else report.explain(limit))
    return 0
