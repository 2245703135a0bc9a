// RUN: graft-opt %s --graft-protect-offsets --canonicalize | filecheck %s

// CHECK-LABEL: func @binding_and_view
//       CHECK:   %[[SPAN:.+]] = stream.binding.subspan
//       CHECK:   %[[VIEW:.+]] = memref.subview
//       CHECK:   %[[A:.+]]:4 = "codegen.extract_strided_metadata"(%[[SPAN]])
//       CHECK:   %[[B:.+]]:4 = "codegen.extract_strided_metadata"(%[[VIEW]])
//       CHECK:   return %[[A]]#1, %[[B]]#1
func.func @binding_and_view(%binding: !stream.binding, %bytes: index) -> (index, index) {
  %m = stream.binding.subspan %binding[%bytes] : !stream.binding -> memref<8xi1>
  %v = memref.subview %m[2] [4] [1] : memref<8xi1> to memref<4xi1, strided<[1], offset: 2>>
  %a:4 = iree_codegen.extract_strided_metadata %m : memref<8xi1> -> memref<i1>, index, index, index
  %b:4 = memref.extract_strided_metadata %v : memref<4xi1, strided<[1], offset: 2>> -> memref<i1>, index, index, index
  return %a#1, %b#1 : index, index
}

// A helper's argument may be a binding.
// CHECK-LABEL: func @helper
//       CHECK:   "codegen.extract_strided_metadata"(%arg0)
func.func @helper(%m: memref<8xf32>) -> index {
  %a:4 = memref.extract_strided_metadata %m : memref<8xf32> -> memref<f32>, index, index, index
  return %a#1 : index
}

// CHECK-LABEL: func @allocation_still_folds
//  CHECK-NEXT:   %[[ZERO:.+]] = arith.constant 0 : index
//  CHECK-NEXT:   return %[[ZERO]]
func.func @allocation_still_folds() -> index {
  %m = memref.alloca() : memref<8xf32>
  %a:4 = memref.extract_strided_metadata %m : memref<8xf32> -> memref<f32>, index, index, index
  return %a#1 : index
}

// On the binding itself, this cast would add the binding's offset a second time.
// CHECK-LABEL: func @cast_with_extracted_offset
//       CHECK:   %[[A:.+]]:4 = "codegen.extract_strided_metadata"
//       CHECK:   %[[B:.+]]:4 = "codegen.extract_strided_metadata"
//       CHECK:   memref.reinterpret_cast %[[B]]#0 to offset: [%[[A]]#1]
func.func @cast_with_extracted_offset(%binding: !stream.binding, %bytes: index) -> memref<2x4xf32, strided<[4, 1], offset: ?>> {
  %m = stream.binding.subspan %binding[%bytes] : !stream.binding -> memref<8xf32>
  %a:4 = memref.extract_strided_metadata %m : memref<8xf32> -> memref<f32>, index, index, index
  %v = memref.reinterpret_cast %m to offset: [%a#1], sizes: [2, 4], strides: [4, 1]
      : memref<8xf32> to memref<2x4xf32, strided<[4, 1], offset: ?>>
  return %v : memref<2x4xf32, strided<[4, 1], offset: ?>>
}
