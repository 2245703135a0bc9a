// DEFINE: %{cpu} = --iree-hal-target-device=local --iree-hal-local-target-device-backends=llvm-cpu --iree-llvmcpu-target-cpu=generic
// DEFINE: %{compile} = iree-compile --iree-load-plugin=%plugin %s --compile-to=executable-configurations

// RUN: %{compile} %{cpu} --graft-flatten=all | filecheck %s --check-prefixes=ALL,CPU
// RUN: %{compile} --iree-hal-target-device=vulkan --graft-flatten=all | filecheck %s --check-prefixes=ALL,VULKAN
//     ALL: hal.executable private @written
//     ALL:   memref.store {{.*}} : memref<?xf32>
//     ALL: hal.executable private @main_dispatch
//     ALL:   pipeline = #iree_codegen.no_pipeline
// ALL-NOT:   linalg.
//     CPU:   hal.interface.binding.subspan {{.*}} : memref<?xf32
//  VULKAN:   hal.interface.binding.subspan {{.*}} : memref<?xvector<4xf32>
// ALL-NOT:   linalg.

// Without the flag, and with no op that reads an offset, nothing changes.
// RUN: iree-compile %s %{cpu} -o %t.stock
// RUN: iree-compile --iree-load-plugin=%plugin %s %{cpu} -o %t.ours
// RUN: cmp %t.stock %t.ours

stream.executable private @written {
  stream.executable.export public @run workgroups() -> (index, index, index) {
    %one = arith.constant 1 : index
    stream.return %one, %one, %one : index, index, index
  }
  builtin.module {
    func.func @run(%binding: !stream.binding) {
      %c0 = arith.constant 0 : index
      %one = arith.constant 1.0 : f32
      %m = stream.binding.subspan %binding[%c0] : !stream.binding -> memref<64x64xf32>
      memref.store %one, %m[%c0, %c0] : memref<64x64xf32>
      return
    }
  }
}

func.func @main(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %a = flow.dispatch @written::@run(%x) : (tensor<64x64xf32>) -> %x
  %y = arith.mulf %a, %a : tensor<64x64xf32>
  return %y : tensor<64x64xf32>
}
