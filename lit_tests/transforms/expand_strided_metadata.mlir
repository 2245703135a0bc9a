// RUN: graft-opt %s --graft-expand-strided-metadata --cse --mlir-print-local-scope | filecheck %s

// CHECK-LABEL: func @subview
//       CHECK:   %[[M:.+]]:6 = "codegen.extract_strided_metadata"(%arg0)
//       CHECK:   %[[OFFSET:.+]] = affine.apply affine_map<()[s0, s1, s2] -> (s0 + s1 * s2 + 3)>()[%[[M]]#1, %[[M]]#4, %arg1]
//       CHECK:   %[[STRIDE:.+]] = affine.apply affine_map<()[s0] -> (s0 * 2)>()[%[[M]]#4]
//       CHECK:   return %[[M]]#0, %[[OFFSET]], %arg2, %[[STRIDE]], %arg3
func.func @subview(%m: memref<?x?xf32>, %i: index, %n: index, %step: index) -> (memref<f32>, index, index, index, index) {
  %v = memref.subview %m[%i, 3] [%n, 4] [2, %step] : memref<?x?xf32> to memref<?x4xf32, strided<[?, ?], offset: ?>>
  %r:6 = "codegen.extract_strided_metadata"(%v)
      : (memref<?x4xf32, strided<[?, ?], offset: ?>>) -> (memref<f32>, index, index, index, index, index)
  return %r#0, %r#1, %r#2, %r#4, %r#5 : memref<f32>, index, index, index, index
}

// Two views, one affine.apply. Of the two dimensions of size 1, the result's stride shows which one stays.
// CHECK-LABEL: func @rank_reducing_chain
//       CHECK:   %[[M:.+]]:8 = "codegen.extract_strided_metadata"(%arg0)
//  CHECK-NEXT:   %[[OFFSET:.+]] = affine.apply affine_map<()[s0, s1] -> (s0 + s1 * 36 + 7)>()[%[[M]]#1, %arg1]
//  CHECK-NEXT:   %[[SIX:.+]] = arith.constant 6 : index
//  CHECK-NEXT:   return %[[OFFSET]], %[[SIX]]
func.func @rank_reducing_chain(%m: memref<4x5x6xf32>, %i: index) -> (index, index) {
  %a = memref.subview %m[%i, 1, 0] [1, 3, 6] [1, 1, 1] : memref<4x5x6xf32> to memref<1x3x6xf32, strided<[30, 6, 1], offset: ?>>
  %b = memref.subview %a[0, %i, 1] [1, 1, 4] [1, 1, 1]
      : memref<1x3x6xf32, strided<[30, 6, 1], offset: ?>> to memref<1x4xf32, strided<[6, 1], offset: ?>>
  %r:6 = "codegen.extract_strided_metadata"(%b)
      : (memref<1x4xf32, strided<[6, 1], offset: ?>>) -> (memref<f32>, index, index, index, index, index)
  return %r#1, %r#4 : index, index
}

// CHECK-LABEL: func @expand_three_dynamic_sizes
//   CHECK-DAG:   %[[OUTER:.+]] = affine.apply affine_map<()[s0, s1] -> ((s0 * s1) * 2)>()[%arg2, %arg3]
//   CHECK-DAG:   %[[MIDDLE:.+]] = affine.apply affine_map<()[s0] -> (s0 * 2)>()[%arg3]
//   CHECK-DAG:   %[[INNER:.+]] = arith.constant 2 : index
//       CHECK:   return %arg1, %[[OUTER]], %[[MIDDLE]], %[[INNER]]
func.func @expand_three_dynamic_sizes(%m: memref<?xf32, strided<[2]>>, %a: index, %b: index, %c: index)
    -> (index, index, index, index) {
  %v = memref.expand_shape %m [[0, 1, 2]] output_shape [%a, %b, %c]
      : memref<?xf32, strided<[2]>> into memref<?x?x?xf32, strided<[?, ?, 2]>>
  %r:8 = "codegen.extract_strided_metadata"(%v)
      : (memref<?x?x?xf32, strided<[?, ?, 2]>>) -> (memref<f32>, index, index, index, index, index, index, index)
  return %r#2, %r#5, %r#6, %r#7 : index, index, index, index
}

// A single column is a valid collapse, with the stride of the rows.
// CHECK-LABEL: func @collapse_size_one_at_run_time
//       CHECK:   %[[M:.+]]:6 = "codegen.extract_strided_metadata"(%arg0)
//   CHECK-DAG:   %[[ONE:.+]] = arith.constant 1 : index
//   CHECK-DAG:   %[[FIVE:.+]] = arith.constant 5 : index
//   CHECK-DAG:   %[[IS_ONE:.+]] = arith.cmpi eq, %[[M]]#3, %[[ONE]]
//       CHECK:   %[[STRIDE:.+]] = arith.select %[[IS_ONE]], %[[FIVE]], %[[ONE]]
//       CHECK:   %[[SIZE:.+]] = affine.apply affine_map<()[s0] -> (s0 * 3)>()[%[[M]]#3]
//       CHECK:   return %[[SIZE]], %[[STRIDE]]
func.func @collapse_size_one_at_run_time(%m: memref<3x?xf32, strided<[5, 1]>>) -> (index, index) {
  %v = memref.collapse_shape %m [[0, 1]] : memref<3x?xf32, strided<[5, 1]>> into memref<?xf32, strided<[?]>>
  %r:4 = "codegen.extract_strided_metadata"(%v) : (memref<?xf32, strided<[?]>>) -> (memref<f32>, index, index, index)
  return %r#2, %r#3 : index, index
}

// CHECK-LABEL: func @allocations
//       CHECK:   %[[HEAP:.+]] = memref.alloc(%arg0, %arg1)
//       CHECK:   %[[BASE:.+]] = memref.reinterpret_cast %[[HEAP]] to offset: [0], sizes: [], strides: []
//       CHECK:   %[[ZERO:.+]] = arith.constant 0 : index
//       CHECK:   %[[STRIDE:.+]] = affine.apply affine_map<()[s0] -> (s0 * 4)>()[%arg1]
//       CHECK:   %[[SEVEN:.+]] = arith.constant 7 : index
//       CHECK:   return %[[BASE]], %[[ZERO]], %arg0, %[[STRIDE]], %[[SEVEN]]
func.func @allocations(%a: index, %b: index) -> (memref<f32>, index, index, index, index) {
  %heap = memref.alloc(%a, %b) : memref<?x4x?xf32>
  %h:8 = "codegen.extract_strided_metadata"(%heap)
      : (memref<?x4x?xf32>) -> (memref<f32>, index, index, index, index, index, index, index)
  %stack = memref.alloca() : memref<2xf32, strided<[3], offset: 7>>
  %s:4 = "codegen.extract_strided_metadata"(%stack)
      : (memref<2xf32, strided<[3], offset: 7>>) -> (memref<f32>, index, index, index)
  return %h#0, %h#1, %h#2, %h#5, %s#1 : memref<f32>, index, index, index, index
}

memref.global "private" @table : memref<2x9xi32>
// CHECK-LABEL: func @global_transposed
//   CHECK-DAG:   %[[ONE:.+]] = arith.constant 1 : index
//   CHECK-DAG:   %[[NINE:.+]] = arith.constant 9 : index
//       CHECK:   return %[[NINE]], %[[ONE]], %[[NINE]]
func.func @global_transposed() -> (index, index, index) {
  %g = memref.get_global @table : memref<2x9xi32>
  %v = memref.transpose %g (i, j) -> (j, i) : memref<2x9xi32> to memref<9x2xi32, strided<[1, 9]>>
  %r:6 = "codegen.extract_strided_metadata"(%v)
      : (memref<9x2xi32, strided<[1, 9]>>) -> (memref<i32>, index, index, index, index, index)
  return %r#2, %r#4, %r#5 : index, index, index
}

// A cast's static size and stride are taken. Its static offset is not: the argument may be a binding.
// CHECK-LABEL: func @cast
//       CHECK:   %[[M:.+]]:4 = "codegen.extract_strided_metadata"(%arg0)
//   CHECK-DAG:   %[[EIGHT:.+]] = arith.constant 8 : index
//   CHECK-DAG:   %[[TWO:.+]] = arith.constant 2 : index
//       CHECK:   return %[[M]]#1, %[[EIGHT]], %[[TWO]]
func.func @cast(%m: memref<?xf32, strided<[?], offset: ?>>) -> (index, index, index) {
  %v = memref.cast %m : memref<?xf32, strided<[?], offset: ?>> to memref<8xf32, strided<[2], offset: 5>>
  %r:4 = "codegen.extract_strided_metadata"(%v)
      : (memref<8xf32, strided<[2], offset: 5>>) -> (memref<f32>, index, index, index)
  return %r#1, %r#2, %r#3 : index, index, index
}

// CHECK-LABEL: func @reinterpret_cast
//       CHECK:   %[[M:.+]]:4 = "codegen.extract_strided_metadata"(%arg0)
//       CHECK:   return %[[M]]#0, %arg1, %arg2, %arg3
func.func @reinterpret_cast(%m: memref<64xf32>, %offset: index, %size: index, %stride: index)
    -> (memref<f32>, index, index, index) {
  %v = memref.reinterpret_cast %m to offset: [%offset], sizes: [%size], strides: [%stride]
      : memref<64xf32> to memref<?xf32, strided<[?], offset: ?>>
  %r:4 = "codegen.extract_strided_metadata"(%v)
      : (memref<?xf32, strided<[?], offset: ?>>) -> (memref<f32>, index, index, index)
  return %r#0, %r#1, %r#2, %r#3 : memref<f32>, index, index, index
}

// The element type changes, so the view is a base of its own.
// CHECK-LABEL: func @view
//       CHECK:   %[[VIEW:.+]] = memref.view
//       CHECK:   %[[BASE:.+]] = memref.reinterpret_cast %[[VIEW]] to offset: [0]
//       CHECK:   %[[ZERO:.+]] = arith.constant 0 : index
//       CHECK:   return %[[BASE]], %[[ZERO]], %arg2
func.func @view(%bytes: memref<256xi8>, %shift: index, %n: index) -> (memref<f32>, index, index) {
  %v = memref.view %bytes[%shift][%n] : memref<256xi8> to memref<2x?xf32>
  %r:6 = "codegen.extract_strided_metadata"(%v)
      : (memref<2x?xf32>) -> (memref<f32>, index, index, index, index, index)
  return %r#0, %r#1, %r#4 : memref<f32>, index, index
}

// CHECK-LABEL: func @memory_space_and_alignment
//       CHECK:   %[[M:.+]]:4 = "codegen.extract_strided_metadata"(%arg0)
//  CHECK-NEXT:   %[[BASE:.+]] = memref.memory_space_cast %[[M]]#0 : memref<f32> to memref<f32, 1>
//  CHECK-NEXT:   return %[[BASE]], %[[M]]#1, %[[M]]#2
func.func @memory_space_and_alignment(%m: memref<?xf32>) -> (memref<f32, 1>, index, index) {
  %aligned = memref.assume_alignment %m, 64 : memref<?xf32>
  %v = memref.memory_space_cast %aligned : memref<?xf32> to memref<?xf32, 1>
  %r:4 = "codegen.extract_strided_metadata"(%v) : (memref<?xf32, 1>) -> (memref<f32, 1>, index, index, index)
  return %r#0, %r#1, %r#2 : memref<f32, 1>, index, index
}

// CHECK-LABEL: func @own_base_buffer
//  CHECK-NEXT:   %[[M:.+]]:4 = "codegen.extract_strided_metadata"(%arg0)
//  CHECK-NEXT:   %[[ZERO:.+]] = arith.constant 0 : index
//  CHECK-NEXT:   return %[[M]]#0, %[[ZERO]]
func.func @own_base_buffer(%m: memref<4xf32, strided<[1], offset: ?>>) -> (memref<f32>, index) {
  %a:4 = "codegen.extract_strided_metadata"(%m)
      : (memref<4xf32, strided<[1], offset: ?>>) -> (memref<f32>, index, index, index)
  %b:2 = "codegen.extract_strided_metadata"(%a#0) : (memref<f32>) -> (memref<f32>, index)
  return %b#0, %b#1 : memref<f32>, index
}

// CHECK-LABEL: func @rebuilt_source
//  CHECK-NEXT:   %[[M:.+]]:4 = "codegen.extract_strided_metadata"(%arg0)
//  CHECK-NEXT:   return %arg0, %[[M]]#1
func.func @rebuilt_source(%m: memref<?xf32, strided<[?], offset: ?>>) -> (memref<?xf32, strided<[?], offset: ?>>, index) {
  %a:4 = "codegen.extract_strided_metadata"(%m)
      : (memref<?xf32, strided<[?], offset: ?>>) -> (memref<f32>, index, index, index)
  %v = memref.reinterpret_cast %a#0 to offset: [%a#1], sizes: [%a#2], strides: [%a#3]
      : memref<f32> to memref<?xf32, strided<[?], offset: ?>>
  %b:4 = "codegen.extract_strided_metadata"(%v)
      : (memref<?xf32, strided<[?], offset: ?>>) -> (memref<f32>, index, index, index)
  return %v, %b#1 : memref<?xf32, strided<[?], offset: ?>>, index
}

// A binding's sizes and strides are final. Its offset is not, though every type here gives one.
// CHECK-LABEL: func @binding
//       CHECK:   %[[SPAN:.+]] = stream.binding.subspan
//  CHECK-NEXT:   %[[M:.+]]:6 = "codegen.extract_strided_metadata"(%[[SPAN]])
//  CHECK-NEXT:   %[[OFFSET:.+]] = affine.apply affine_map<()[s0] -> (s0 + 10)>()[%[[M]]#1]
//  CHECK-NEXT:   %[[FIVE:.+]] = arith.constant 5 : index
//  CHECK-NEXT:   return %[[OFFSET]], %[[FIVE]]
func.func @binding(%binding: !stream.binding, %n: index) -> (index, index) {
  %c0 = arith.constant 0 : index
  %span = stream.binding.subspan %binding[%c0] : !stream.binding -> memref<?x5xf32>{%n}
  %v = memref.subview %span[2, 0] [1, 5] [1, 1] : memref<?x5xf32> to memref<5xf32, strided<[1], offset: 10>>
  %r:4 = "codegen.extract_strided_metadata"(%v)
      : (memref<5xf32, strided<[1], offset: 10>>) -> (memref<f32>, index, index, index)
  return %r#1, %r#2 : index, index
}

// An affine loop's variable may not be a symbol of an affine map.
// CHECK-LABEL: func @in_affine_loop
//       CHECK:   affine.for %[[I:.+]] = 0 to 4
//       CHECK:     arith.muli %[[I]]
func.func @in_affine_loop(%m: memref<4x8xf32>, %out: memref<index>) {
  affine.for %i = 0 to 4 {
    %v = memref.subview %m[%i, 0] [1, 8] [1, 1] : memref<4x8xf32> to memref<8xf32, strided<[1], offset: ?>>
    %r:4 = "codegen.extract_strided_metadata"(%v)
      : (memref<8xf32, strided<[1], offset: ?>>) -> (memref<f32>, index, index, index)
    memref.store %r#1, %out[] : memref<index>
  }
  return
}
