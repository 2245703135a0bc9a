// IREE's default Vulkan target stores only 32-bit words. Upstream's SPIR-V conversion reaches a
// narrower element with shifts, and writes it with atomics. Scalars of any width are push constants.
// RUN: iree-compile --iree-load-plugin=%plugin --graft-rules=%S/Inputs/rules.py:abs_of_neg --graft-require=abs_of_neg \
// RUN:   --iree-hal-target-device=vulkan --compile-to=executable-targets %s > %t
// RUN: filecheck %s < %t
// RUN: not grep -F -e FNegate %t

// CHECK-LABEL: hal.executable private @kernel
//       CHECK:   spirv.GlobalVariable @__push_constant_var__ {{.*}} PushConstant>
//       CHECK:   spirv.GlobalVariable {{.*}}!spirv.rtarray<i32, stride=4>
//   CHECK-DAG:   spirv.GL.FAbs
//   CHECK-DAG:   spirv.ShiftRightArithmetic
//   CHECK-DAG:   spirv.AtomicAnd
//   CHECK-DAG:   spirv.AtomicOr
stream.executable private @kernel {
  stream.executable.export public @run workgroups() -> (index, index, index) {
    %one = arith.constant 1 : index
    stream.return %one, %one, %one : index, index, index
  }
  builtin.module {
    // y[i] = (flags[i] != invert) ? bytes[i] + small : large + |scale|; signs[i] = y[i] < 0
    func.func @run(%flag_binding: !stream.binding, %byte_binding: !stream.binding,
                   %invert: i1, %small: i8, %large: i16, %scale: f32,
                   %y_binding: !stream.binding, %sign_binding: !stream.binding) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %zero = arith.constant 0 : i32
      %flags = stream.binding.subspan %flag_binding[%c0] : !stream.binding -> memref<8xi1>
      %bytes = stream.binding.subspan %byte_binding[%c0] : !stream.binding -> memref<8xi8>
      %y = stream.binding.subspan %y_binding[%c0] : !stream.binding -> memref<8xi16>
      %signs = stream.binding.subspan %sign_binding[%c0] : !stream.binding -> memref<8xi1>
      %metadata:4 = memref.extract_strided_metadata %flags : memref<8xi1> -> memref<i1>, index, index, index
      %negated = arith.negf %scale : f32
      %magnitude = math.absf %negated : f32
      %whole = arith.fptosi %magnitude : f32 to i32
      %small32 = arith.extsi %small : i8 to i32
      %large32 = arith.extsi %large : i16 to i32
      %otherwise = arith.addi %large32, %whole : i32
      scf.for %i = %c0 to %metadata#2 step %c1 {
        %flag = memref.load %flags[%i] : memref<8xi1>
        %byte = memref.load %bytes[%i] : memref<8xi8>
        %chosen = arith.xori %flag, %invert : i1
        %byte32 = arith.extsi %byte : i8 to i32
        %sum = arith.addi %byte32, %small32 : i32
        %result = arith.select %chosen, %sum, %otherwise : i32
        %narrow = arith.trunci %result : i32 to i16
        %is_negative = arith.cmpi slt, %result, %zero : i32
        memref.store %narrow, %y[%i] : memref<8xi16>
        memref.store %is_negative, %signs[%i] : memref<8xi1>
      }
      return
    }
  }
}

func.func @main(%flags: tensor<8xi1>, %bytes: tensor<8xi8>, %scalars: tensor<4xi32>) -> (tensor<8xi16>, tensor<8xi1>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %s0 = tensor.extract %scalars[%c0] : tensor<4xi32>
  %s1 = tensor.extract %scalars[%c1] : tensor<4xi32>
  %s2 = tensor.extract %scalars[%c2] : tensor<4xi32>
  %s3 = tensor.extract %scalars[%c3] : tensor<4xi32>
  %invert = arith.trunci %s0 : i32 to i1
  %small = arith.trunci %s1 : i32 to i8
  %large = arith.trunci %s2 : i32 to i16
  %scale = arith.sitofp %s3 : i32 to f32
  %y, %signs = flow.dispatch @kernel::@run(%flags, %bytes, %invert, %small, %large, %scale)
      : (tensor<8xi1>, tensor<8xi8>, i1, i8, i16, f32) -> (tensor<8xi16>, tensor<8xi1>)
  return %y, %signs : tensor<8xi16>, tensor<8xi1>
}
