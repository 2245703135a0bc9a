"""`graft export`: PDL rules as a spec that stock IREE takes."""

import argparse
import sys
import warnings
from collections.abc import Sequence

from iree_graft import _files


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "graft export", description="Write PDL rules as a spec for --iree-preprocessing-pdl-spec-filename."
    )
    parser.add_argument("--rules", action="append", required=True, metavar="R", help="as --graft-rules; repeatable")
    parser.add_argument("-o", default="-", metavar="FILE", help="where to write the spec (default: standard output)")
    options = parser.parse_args(arguments)
    from iree_graft.pdl import export

    with warnings.catch_warnings(record=True) as caught:
        spec = export(options.rules)
    for warning in caught:
        print(f"graft: warning: {warning.message}", file=sys.stderr)
    with _files.replacing(options.o) as file:
        file.write(spec.encode())
    return 0
