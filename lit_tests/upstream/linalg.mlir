// The rule sees the negation and the absolute value together only once upstream has fused them.
// RUN: graft-opt %s --linalg-fold-unit-extent-dims --linalg-fuse-elementwise-ops \
// RUN:   --graft-rules=%S/Inputs/rules.py:abs_of_neg --canonicalize > %t
// RUN: filecheck %s < %t
// RUN: not grep -F -e arith.negf %t
// RUN: not graft-opt %s --graft-rules=%S/Inputs/rules.py:abs_of_neg --graft-require=abs_of_neg

#same = affine_map<(i, j) -> (i, j)>
#each = {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}

// CHECK-LABEL: func @fusion_with_index
//       CHECK:   linalg.generic
//   CHECK-DAG:     linalg.index 0
//   CHECK-DAG:     math.absf %in
//   CHECK-NOT:   linalg.generic
func.func @fusion_with_index(%x: tensor<3x5xf32>) -> tensor<5x3xf32> {
  %empty = tensor.empty() : tensor<3x5xf32>
  %a = linalg.generic #each ins(%x : tensor<3x5xf32>) outs(%empty : tensor<3x5xf32>) {
  ^bb0(%in: f32, %out: f32):
    %negated = arith.negf %in : f32
    linalg.yield %negated : f32
  } -> tensor<3x5xf32>
  %b = linalg.generic #each ins(%a : tensor<3x5xf32>) outs(%empty : tensor<3x5xf32>) {
  ^bb0(%in: f32, %out: f32):
    %column = linalg.index 1 : index
    %word = arith.index_cast %column : index to i32
    %number = arith.sitofp %word : i32 to f32
    %magnitude = math.absf %in : f32
    %sum = arith.addf %magnitude, %number : f32
    linalg.yield %sum : f32
  } -> tensor<3x5xf32>
  // Fusing this transpose renumbers the index above.
  %turned = tensor.empty() : tensor<5x3xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j, i)>, #same], iterator_types = ["parallel", "parallel"]}
      ins(%b : tensor<3x5xf32>) outs(%turned : tensor<5x3xf32>) {
  ^bb0(%in: f32, %out: f32):
    %twice = arith.addf %in, %in : f32
    linalg.yield %twice : f32
  } -> tensor<5x3xf32>
  return %y : tensor<5x3xf32>
}

// CHECK-LABEL: func @reshape_folding
//       CHECK:   tensor.expand_shape %arg0
//       CHECK:   linalg.generic
//       CHECK:     math.absf %in
//   CHECK-NOT:   linalg.generic
func.func @reshape_folding(%x: tensor<12xf32>) -> tensor<3x4xf32> {
  %line = tensor.empty() : tensor<12xf32>
  %a = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<12xf32>) outs(%line : tensor<12xf32>) {
  ^bb0(%in: f32, %out: f32):
    %negated = arith.negf %in : f32
    linalg.yield %negated : f32
  } -> tensor<12xf32>
  %b = tensor.expand_shape %a [[0, 1]] output_shape [3, 4] : tensor<12xf32> into tensor<3x4xf32>
  %empty = tensor.empty() : tensor<3x4xf32>
  %y = linalg.generic #each ins(%b : tensor<3x4xf32>) outs(%empty : tensor<3x4xf32>) {
  ^bb0(%in: f32, %out: f32):
    %magnitude = math.absf %in : f32
    linalg.yield %magnitude : f32
  } -> tensor<3x4xf32>
  return %y : tensor<3x4xf32>
}

// The index of the dropped dimension is zero, so only one is left.
// CHECK-LABEL: func @unit_dimension
//       CHECK:   linalg.generic
//   CHECK-NOT:     arith.addi
//       CHECK:     linalg.index
//   CHECK-NOT:     arith.addi
//       CHECK:   return
func.func @unit_dimension(%x: tensor<1x6xf32>) -> tensor<1x6xf32> {
  %empty = tensor.empty() : tensor<1x6xf32>
  %y = linalg.generic #each ins(%x : tensor<1x6xf32>) outs(%empty : tensor<1x6xf32>) {
  ^bb0(%in: f32, %out: f32):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %position = arith.addi %i, %j : index
    %word = arith.index_cast %position : index to i32
    %number = arith.sitofp %word : i32 to f32
    %product = arith.mulf %in, %number : f32
    linalg.yield %product : f32
  } -> tensor<1x6xf32>
  return %y : tensor<1x6xf32>
}
