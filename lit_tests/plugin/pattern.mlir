// RUN: graft-opt --graft-rules=%S/Inputs/patterns.py %s | filecheck %s

// The two transposes and the product become one product, and the rule leaves its own result alone.
// CHECK-LABEL: func.func @both_transposed
// CHECK-NOT: linalg.matmul
// CHECK: linalg.generic {{.*}} ins(%arg1, %arg0
// CHECK: linalg.transpose
// CHECK-NOT: linalg.transpose
// CHECK: return
func.func @both_transposed(%a: tensor<3x2xf32>, %b: tensor<4x3xf32>) -> tensor<2x4xf32> {
  %zero = arith.constant dense<0.0> : tensor<2x4xf32>
  %e = tensor.empty() : tensor<2x3xf32>
  %f = tensor.empty() : tensor<3x4xf32>
  %at = linalg.transpose ins(%a : tensor<3x2xf32>) outs(%e : tensor<2x3xf32>) permutation = [1, 0]
  %bt = linalg.transpose ins(%b : tensor<4x3xf32>) outs(%f : tensor<3x4xf32>) permutation = [1, 0]
  %y = linalg.matmul ins(%at, %bt : tensor<2x3xf32>, tensor<3x4xf32>) outs(%zero : tensor<2x4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}
