"""`graft bench`: a model with and without its rules."""

from collections.abc import Sequence
from pathlib import Path

from iree_graft._cli.options import MODEL_HELP, add_timing, for_calls, make_parser, parse, show
from iree_graft._measure.bench import bench


def main(arguments: Sequence[str]) -> int:
    parser = make_parser("bench", "Time a model with and without the rules, in turns, and check that they agree.")
    parser.add_argument("model", type=Path, help=MODEL_HELP)
    add_timing(parser, 7, 0.15)
    options = parse(parser, arguments)
    timing = {"rounds": options.rounds, "seconds": options.seconds, "tolerance": options.tolerance}
    show(bench(options.model, **timing, **for_calls(options)), options)
    return 0
