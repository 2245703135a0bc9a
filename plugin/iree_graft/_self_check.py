"""A few small programs that show whether a device, with the flags that we give it, computes what NumPy does."""

from dataclasses import dataclass

import numpy as np

from iree_graft._api import compile
from iree_graft._devices import DeviceInfo

_STEPS = 100_000
_PROGRAM = """
func.func @matmul(%x: tensor<37x64xf32>, %y: tensor<64x48xf32>, %z: tensor<37x48xf32>) -> tensor<37x48xf32> {
  %r = linalg.matmul ins(%x, %y : tensor<37x64xf32>, tensor<64x48xf32>)
      outs(%z : tensor<37x48xf32>) -> tensor<37x48xf32>
  return %r : tensor<37x48xf32>
}
func.func @reductions(%x: tensor<37x256xf32>) -> tensor<37xf32> {
  %zero = arith.constant dense<0.0> : tensor<256xf32>
  %columns = linalg.reduce { arith.addf } ins(%x : tensor<37x256xf32>) outs(%zero : tensor<256xf32>) dimensions = [0]
  %all = tensor.empty() : tensor<37x256xf32>
  %wide = linalg.broadcast ins(%columns : tensor<256xf32>) outs(%all : tensor<37x256xf32>) dimensions = [0]
  %y = arith.mulf %x, %wide : tensor<37x256xf32>
  %start = arith.constant dense<0.0> : tensor<37xf32>
  %rows = linalg.reduce { arith.addf } ins(%y : tensor<37x256xf32>) outs(%start : tensor<37xf32>) dimensions = [1]
  return %rows : tensor<37xf32>
}
func.func @integers(%x: tensor<7xi64>, %y: tensor<7xi8>) -> tensor<7xi64> {
  %wide = arith.extsi %y : tensor<7xi8> to tensor<7xi64>
  %r = arith.addi %x, %wide : tensor<7xi64>
  return %r : tensor<7xi64>
}
func.func @count(%x: tensor<STEPSxi32>, %start: tensor<i32>) -> tensor<STEPSxi32> {
  %all = tensor.empty() : tensor<STEPSxi32>
  %r:2 = iree_linalg_ext.scan dimension(0) inclusive(true) ins(%x : tensor<STEPSxi32>)
      outs(%all, %start : tensor<STEPSxi32>, tensor<i32>) {
  ^bb0(%a: i32, %b: i32):
    %sum = arith.addi %a, %b : i32
    iree_linalg_ext.yield %sum : i32
  } -> tensor<STEPSxi32>, tensor<i32>
  return %r#0 : tensor<STEPSxi32>
}""".replace("STEPS", str(_STEPS))


@dataclass(frozen=True)
class Findings:
    wrong: list[str]  # the names of the programs
    loop_limit: int | None  # the iterations after which the driver ends a thread's loops


def check(device: DeviceInfo) -> Findings:
    module = compile(_PROGRAM, rules=[], target=device.target, device=device.uri)
    random = np.random.default_rng(0)
    # Whole numbers, so that the order of a sum does not matter.
    x, y, z, w = (random.integers(-4, 5, shape).astype("f4") for shape in ((37, 64), (64, 48), (37, 48), (37, 256)))
    wide, narrow = random.integers(-(2**40), 2**40, 7), random.integers(-128, 128, 7, "i1")
    results = {
        "matmul": (module.matmul(x, y, z), x @ y + z),
        "reductions": (module.reductions(w), w @ w.sum(0)),
        "integers": (module.integers(wide, narrow), wide + narrow),
    }
    reached = module["count"](np.ones(_STEPS, "i4"), np.zeros((), "i4")) == np.arange(1, _STEPS + 1)
    wrong = [name for name, (found, expected) in results.items() if not np.array_equal(found, expected)]
    return Findings(wrong, None if reached.all() else int(reached.argmin()))
