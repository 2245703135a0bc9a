// RUN: iree-compile --iree-load-plugin=%plugin --graft-rules=fast --compile-to=input %s \
// RUN:   --iree-hal-target-device=local --iree-hal-local-target-device-backends=llvm-cpu \
// RUN:   --iree-llvmcpu-target-triple=x86_64-linux-gnu --iree-llvmcpu-target-cpu=haswell \
// RUN:   | filecheck %s --check-prefixes=CHECK,CPU
// RUN: iree-compile --iree-load-plugin=%plugin --graft-rules=fast --compile-to=input %s \
// RUN:   --iree-hal-target-device=vulkan | filecheck %s --check-prefixes=CHECK,GPU

// Two layers share one executable, which takes in the bias and the tanh.

// CHECK: stream.executable private @[[KERNEL:graft_matmul_[0-9]+]]
// GPU: translation_info
// CHECK: stream.binding.subspan
// CHECK: "codegen.extract_strided_metadata"
// CPU: vector.fma {{.*}} : vector<8xf32>
// GPU: gpu.barrier
// CHECK: math.tanh
// CHECK-NOT: stream.executable private

// CHECK: util.func public @main
// CHECK-NOT: linalg.
// CHECK: flow.dispatch @[[KERNEL]]
// CHECK-NOT: linalg.
// CHECK: flow.dispatch @[[KERNEL]]
// CHECK-NOT: linalg.
// CHECK-NOT: math.tanh
// CHECK: util.return
!rows = tensor<12x16xf32>
func.func @main(%x: !rows, %b: tensor<16xf32>) -> !rows {
  %w = arith.constant dense<0.25> : tensor<16x16xf32>
  %empty = tensor.empty() : !rows
  %bias = linalg.broadcast ins(%b : tensor<16xf32>) outs(%empty : !rows) dimensions = [0]
  %0 = linalg.matmul ins(%x, %w : !rows, tensor<16x16xf32>) outs(%bias : !rows) -> !rows
  %1 = math.tanh %0 : !rows
  %2 = linalg.matmul ins(%1, %w : !rows, tensor<16x16xf32>) outs(%bias : !rows) -> !rows
  %3 = math.tanh %2 : !rows
  return %3 : !rows
}
