// RUN: graft-opt %s --split-input-file --verify-diagnostics --canonicalize | filecheck %s
// RUN: graft-opt %s --split-input-file --verify-diagnostics --graft-simplify-codegen | filecheck %s --check-prefix=CSE
// RUN: graft-opt %s --split-input-file --verify-diagnostics --cse | filecheck %s --check-prefix=CSE

// The type says that the offset is zero, and IREE will later move the tensor. The upstream op
// folds to that zero. Ours keeps its link to the binding.
// CHECK-LABEL: func @upstream_folds_and_ours_holds
//   CHECK-DAG:   %[[ZERO:.+]] = arith.constant 0 : index
//       CHECK:   %[[SPAN:.+]] = stream.binding.subspan
//   CHECK-NOT:   memref.extract_strided_metadata
//       CHECK:   %[[OURS:.+]]:4 = "codegen.extract_strided_metadata"(%[[SPAN]])
//       CHECK:   return %[[ZERO]], %[[OURS]]#1
func.func @upstream_folds_and_ours_holds(%binding: !stream.binding) -> (index, index) {
  %c0 = arith.constant 0 : index
  %span = stream.binding.subspan %binding[%c0] : !stream.binding -> memref<4xf32>
  %theirs:4 = memref.extract_strided_metadata %span : memref<4xf32> -> memref<f32>, index, index, index
  %ours:4 = "codegen.extract_strided_metadata"(%span) : (memref<4xf32>) -> (memref<f32>, index, index, index)
  return %theirs#1, %ours#1 : index, index
}

// -----

// CHECK-LABEL: func @unused
//  CHECK-NEXT:   return
// CSE-LABEL: func @unused
//  CSE-NEXT:   return
func.func @unused(%m: memref<4xf32>) {
  %a:4 = "codegen.extract_strided_metadata"(%m) : (memref<4xf32>) -> (memref<f32>, index, index, index)
  %b:2 = "codegen.extract_strided_metadata"(%a#0) : (memref<f32>) -> (memref<f32>, index)
  return
}

// -----

// Neither op dominates the other, so the one that stays moves up.
// CSE-LABEL: func @common
//  CSE-NEXT:   %[[M:.+]]:4 = "codegen.extract_strided_metadata"(%arg0)
//  CSE-NEXT:   scf.if
//  CSE-NEXT:     scf.yield %[[M]]#1
//  CSE-NEXT:   else
//  CSE-NEXT:     scf.yield %[[M]]#2
//       CSE:   "codegen.extract_strided_metadata"(%arg1)
func.func @common(%m: memref<?xf32>, %other: memref<?xf32>, %which: i1) -> (index, index) {
  %r = scf.if %which -> index {
    %a:4 = "codegen.extract_strided_metadata"(%m) : (memref<?xf32>) -> (memref<f32>, index, index, index)
    scf.yield %a#1 : index
  } else {
    %b:4 = "codegen.extract_strided_metadata"(%m) : (memref<?xf32>) -> (memref<f32>, index, index, index)
    scf.yield %b#2 : index
  }
  %c:4 = "codegen.extract_strided_metadata"(%other) : (memref<?xf32>) -> (memref<f32>, index, index, index)
  return %r, %c#1 : index, index
}

// -----

func.func @too_few_results(%m: memref<4x4xf32>) {
  // expected-error @+1 {{on memref<4x4xf32> must return (memref<f32>, index, index, index, index, index)}}
  %a:4 = "codegen.extract_strided_metadata"(%m) : (memref<4x4xf32>) -> (memref<f32>, index, index, index)
  return
}

// -----

func.func @wrong_memory_space(%m: memref<f32, 3>) {
  // expected-error @+1 {{must return (memref<f32, 3>, index)}}
  %a:2 = "codegen.extract_strided_metadata"(%m) : (memref<f32, 3>) -> (memref<f32>, index)
  return
}

// -----

func.func @tensor(%t: tensor<f32>) {
  // expected-error @+1 {{needs a ranked memref with a strided layout, not tensor<f32>}}
  %a:2 = "codegen.extract_strided_metadata"(%t) : (tensor<f32>) -> (memref<f32>, index)
  return
}

// -----

func.func @not_strided(%m: memref<4xf32, affine_map<(i) -> (i floordiv 2)>>) {
  // expected-error @+1 {{needs a ranked memref with a strided layout}}
  %a:4 = "codegen.extract_strided_metadata"(%m)
      : (memref<4xf32, affine_map<(i) -> (i floordiv 2)>>) -> (memref<f32>, index, index, index)
  return
}

// -----

func.func @no_operand() {
  // expected-error @+1 {{takes one operand, not 0}}
  %a:2 = "codegen.extract_strided_metadata"() : () -> (memref<f32>, index)
  return
}
