// RUN: graft-opt %s --pass-pipeline='builtin.module(stream.executable(builtin.module(func.func( \
// RUN:     affine-super-vectorize{virtual-vector-size=4 test-fastest-varying=0 vectorize-reductions}, \
// RUN:     graft-rules{rules=%S/Inputs/rules.py:vector_abs_of_neg}))))' | filecheck %s --check-prefix=VECTOR
// RUN: graft-opt %s --pass-pipeline='builtin.module(graft-rules{rules=%S/Inputs/rules.py:abs_of_neg}, \
// RUN:     stream.executable(builtin.module(func.func(affine-parallelize{parallel-reductions}))))' | filecheck %s --check-prefix=PARALLEL

//     VECTOR: affine.for %{{.+}} = 0 to 10 step 4 iter_args({{.*}}) -> (vector<4xf32>)
//     VECTOR:   %[[X:.+]] = vector.transfer_read
// VECTOR-NOT:   arith.negf
//     VECTOR:   math.absf %[[X]] : vector<4xf32>
//     VECTOR: vector.reduction <add>

//     PARALLEL: affine.parallel (%{{.+}}) = (0) to (3)
//     PARALLEL:   affine.parallel (%{{.+}}) = (0) to (10) reduce ("addf")
// PARALLEL-NOT:     arith.negf
//     PARALLEL:     math.absf
stream.executable private @kernel {
  stream.executable.export public @run workgroups() -> (index, index, index) {
    %one = arith.constant 1 : index
    stream.return %one, %one, %one : index, index, index
  }
  builtin.module {
    func.func @run(%source: !stream.binding, %target: !stream.binding) {
      %c0 = arith.constant 0 : index
      %zero = arith.constant 0.0 : f32
      %x = stream.binding.subspan %source[%c0] : !stream.binding -> memref<3x10xf32>
      %y = stream.binding.subspan %target[%c0] : !stream.binding -> memref<3xf32>
      affine.for %i = 0 to 3 {
        %sum = affine.for %j = 0 to 10 iter_args(%partial = %zero) -> f32 {
          %value = affine.load %x[%i, %j] : memref<3x10xf32>
          %negated = arith.negf %value : f32
          %magnitude = math.absf %negated : f32
          %next = arith.addf %partial, %magnitude : f32
          affine.yield %next : f32
        }
        affine.store %sum, %y[%i] : memref<3xf32>
      }
      return
    }
  }
}

func.func @main(%x: tensor<3x10xf32>) -> tensor<3xf32> {
  %y = flow.dispatch @kernel::@run(%x) : (tensor<3x10xf32>) -> tensor<3xf32>
  return %y : tensor<3xf32>
}
