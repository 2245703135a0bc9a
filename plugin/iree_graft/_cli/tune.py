"""`graft tune`: search the tunable parameters of a model's kernels."""

import math
from collections.abc import Sequence
from pathlib import Path

from iree_graft._cli.options import MODEL_HELP, add_timing, for_calls, make_parser, parse, show
from iree_graft._measure.tune import tune


def main(arguments: Sequence[str]) -> int:
    parser = make_parser("tune", "Find the fastest right values for the tunable parameters that a model meets.")
    parser.add_argument("model", type=Path, help=MODEL_HELP)
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="for --graft-tuning; it is added to")
    parser.add_argument("--budget", type=float, default=math.inf, metavar="SECONDS", help="stop searching after this")
    add_timing(parser, 3, 0.1)
    options = parse(parser, arguments)
    timing = {"rounds": options.rounds, "seconds": options.seconds, "tolerance": options.tolerance}
    show(tune(options.model, options.output, budget=options.budget, **timing, **for_calls(options)), options)
    return 0
