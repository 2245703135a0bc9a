"""Whether real models, through ONNX and through torch, give ONNX Runtime's results on Vulkan."""

import argparse
import sys
import time
from collections import Counter

import models
import numpy as np
import onnxruntime

import iree_graft as gr

TOLERANCE = 1e-4  # of the largest result
ROUTES = {"onnx": models.through_onnx, "torch": models.through_torch}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["minilm", "resnet50", "whisper"])
    parser.add_argument("--route", choices=ROUTES, action="append")
    options, failures = parser.parse_args(), 0
    print("| Model | Through | Error | Kernel calls | Mends | One call, s |\n|---|---|---|---|---|---|")
    for name in options.names:
        inputs, session = models.MODELS[name].inputs(), onnxruntime.InferenceSession(models.through_onnx(name))
        expected = session.run(None, {spec.name: x for spec, x in zip(session.get_inputs(), inputs, strict=True)})[0]
        for route in options.route or ROUTES:
            module = gr.compile(ROUTES[route](name), target="vulkan")
            start = time.perf_counter()
            error = np.abs(module(*inputs) - expected).max() / np.abs(expected).max()
            seconds, report = time.perf_counter() - start, module.report
            mends = ", ".join(f"{n} {kind}" for kind, n in Counter(mend.kind for mend in report.mends).items())
            calls = sum(kernel.calls for kernel in report.kernels)
            print(f"| {name} | {route} | {error:.1e} | {calls} | {mends} | {seconds:.1f} |", flush=True)
            failures += not error <= TOLERANCE
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
