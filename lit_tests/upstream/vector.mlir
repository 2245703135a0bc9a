// RUN: graft-opt %s --pass-pipeline='builtin.module( \
// RUN:     transform-preload-library{transform-library-paths=%S/Inputs/lower_vectors.mlir}, \
// RUN:     stream.executable(builtin.module(func.func( \
// RUN:       transform-interpreter, graft-rules{rules=%S/Inputs/rules.py:vector_abs_of_neg}, canonicalize))))' > %t
// RUN: filecheck %s < %t
// RUN: not grep -F -e permutation_map -e multi_reduction -e negf %t

// CHECK-LABEL: func @run
//       CHECK:   vector.transfer_read {{.*}} vector<4x3xf32>
//       CHECK:   vector.reduction <add>
//       CHECK:   math.absf
!matrix = memref<4x4xf32, strided<[4, 1], offset: ?>>
stream.executable private @kernel {
  stream.executable.export public @run workgroups() -> (index, index, index) {
    %one = arith.constant 1 : index
    stream.return %one, %one, %one : index, index, index
  }
  builtin.module {
    func.func @run(%source: !stream.binding, %target: !stream.binding, %count: index) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %c3 = arith.constant 3 : index
      %pad = arith.constant -1.0 : f32
      %x = stream.binding.subspan %source[%c0] : !stream.binding -> !matrix
      %y = stream.binding.subspan %target[%c0] : !stream.binding -> memref<8x4xf32, strided<[4, 1], offset: ?>>

      // Rows 0 to 2: the last three columns, transposed.
      %turned = vector.transfer_read %x[%c0, %c1], %pad
          {in_bounds = [true, true], permutation_map = affine_map<(i, j) -> (j, i)>} : !matrix, vector<3x4xf32>
      vector.transfer_write %turned, %y[%c0, %c0] : vector<3x4xf32>, memref<8x4xf32, strided<[4, 1], offset: ?>>

      // Rows 3 and 4: the third row from its second element on, twice. The last lane is out of bounds.
      %repeated = vector.transfer_read %x[%c2, %c1], %pad
          {in_bounds = [true, false], permutation_map = affine_map<(i, j) -> (0, j)>} : !matrix, vector<2x4xf32>
      vector.transfer_write %repeated, %y[%c3, %c0] : vector<2x4xf32>, memref<8x4xf32, strided<[4, 1], offset: ?>>

      // Rows 5 and 6: the first `count` elements of the first row; the rest is padding.
      %c5 = arith.constant 5 : index
      %mask = vector.create_mask %count : vector<4xi1>
      %some = vector.transfer_read %x[%c0, %c0], %pad, %mask {in_bounds = [true]} : !matrix, vector<4xf32>
      %both = vector.broadcast %some : vector<4xf32> to vector<2x4xf32>
      vector.transfer_write %both, %y[%c5, %c0] : vector<2x4xf32>, memref<8x4xf32, strided<[4, 1], offset: ?>>

      // Row 7: the magnitude of each row's sum over the last three columns.
      %c7 = arith.constant 7 : index
      %zeros = arith.constant dense<0.0> : vector<4xf32>
      %sums = vector.multi_reduction <add>, %turned, %zeros [0] : vector<3x4xf32> to vector<4xf32>
      %negated = arith.negf %sums : vector<4xf32>
      %magnitudes = math.absf %negated : vector<4xf32>
      vector.transfer_write %magnitudes, %y[%c7, %c0] : vector<4xf32>, memref<8x4xf32, strided<[4, 1], offset: ?>>
      return
    }
  }
}

func.func @main(%x: tensor<4x4xf32>, %lanes: tensor<?xf32>) -> tensor<8x4xf32> {
  %c0 = arith.constant 0 : index
  %count = tensor.dim %lanes, %c0 : tensor<?xf32>
  %y = flow.dispatch @kernel::@run(%x, %count) : (tensor<4x4xf32>, index) -> tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}
