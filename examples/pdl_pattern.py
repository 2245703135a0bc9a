"""A PDL pattern, built in Python, with a Python function as its constraint: x ** 2 becomes x * x."""

import numpy as np
from iree.compiler import ir

import iree_graft as gr

MODEL = """
func.func @main(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %two = arith.constant dense<2.0> : tensor<8xf32>
  %three = arith.constant dense<3.0> : tensor<8xf32>
  %squares = math.powf %x, %two : tensor<8xf32>
  %cubes = math.powf %x, %three : tensor<8xf32>
  return %squares, %cubes : tensor<8xf32>, tensor<8xf32>
}"""


def is_two(value: ir.DenseElementsAttr) -> bool:
    return value.is_splat and value.get_splat_value().value == 2


@gr.pdl.pattern
def square(p: gr.pdl.Builder) -> None:
    x, exponent = p.operand(), p.attribute()
    power = p.op("math.powf", x, p.constant(exponent))
    p.require(is_two, exponent)
    with p.rewrite(power):
        p.replace(power, p.op("arith.mulf", x, x))


module = gr.compile(MODEL, rules=square)
print(module.report)
x = np.arange(1, 9, dtype=np.float32)
np.testing.assert_allclose(module(x), [x**2, x**3], rtol=1e-5)
assert module.report.matches("square") == 1
