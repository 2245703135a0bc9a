// A run-time import needs no target flags.
// RUN: graft-opt %s --graft-rules=%S/../../pdl_patterns/graft_patterns/mlp.pdl.mlir | filecheck %s

// With kernel files, the function is linked in.
// RUN: graft-opt %s --graft-rules=%S/../../pdl_patterns/graft_patterns/mlp.pdl.mlir \
// RUN:   --graft-kernels=%S/../../pdl_patterns/graft_patterns/mlp.c --iree-hal-target-device=local \
// RUN:   --iree-hal-local-target-device-backends=llvm-cpu --iree-llvmcpu-target-cpu=host | filecheck %s --check-prefix=LINKED
// LINKED: hal.import.static

// Two calls at one signature share an executable, which imports the function.
// CHECK: stream.executable private @[[KERNEL:[a-z_0-9]+]]
// CHECK: hal.import.name = "mlp_external"
// CHECK-NOT: stream.executable private
// CHECK-LABEL: func.func @main
// CHECK-NOT: linalg
// CHECK: %[[HIDDEN:.+]] = flow.dispatch @[[KERNEL]]::
// CHECK-NOT: linalg
// CHECK: flow.dispatch @[[KERNEL]]::{{.*}}(%[[HIDDEN]], %arg1,
func.func @main(%x: tensor<2x4xf32>, %w: tensor<4x4xf32>) -> tensor<2x4xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<2x4xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<2x4xf32>) -> tensor<2x4xf32>
  %hidden = linalg.matmul ins(%x, %w : tensor<2x4xf32>, tensor<4x4xf32>) outs(%zeros : tensor<2x4xf32>) -> tensor<2x4xf32>
  %y = linalg.matmul ins(%hidden, %w : tensor<2x4xf32>, tensor<4x4xf32>) outs(%zeros : tensor<2x4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}
