// RUN: graft-opt %s --split-input-file --verify-diagnostics --graft-flatten-memref-subspan --cse --mlir-print-local-scope > %t
// RUN: filecheck %s < %t
// A second run finds nothing to do.
// RUN: graft-opt %t --split-input-file --graft-flatten-memref-subspan --mlir-print-local-scope 2> %t.remarks | diff - %t
// RUN: graft-opt %s --split-input-file --verify-diagnostics --graft-flatten-memref-subspan=packed-i1 | filecheck %s --check-prefix=PACKED

#layout = #hal.pipeline.layout<bindings = [#hal.pipeline.binding<storage_buffer>]>

// CHECK-LABEL: func @binding
//       CHECK:   %[[START:.+]] = arith.divui %arg0
//       CHECK:   %[[ZERO:.+]] = arith.constant 0 : index
//       CHECK:   %[[FLAT:.+]] = hal.interface.binding.subspan {{.*}} offset(%[[ZERO]]) : memref<?xf32>
//   CHECK-NOT:   memref.assume_alignment
//       CHECK:   %[[AT:.+]] = affine.apply affine_map<()[s0, s1, s2, s3] -> (s1 + s0 * s2 + s3)>()[%arg1, %[[START]], %arg2, %arg3]
//       CHECK:   %[[X:.+]] = memref.load %[[FLAT]][%[[AT]]]
//       CHECK:   memref.store %[[X]], %[[FLAT]][
//       CHECK:   memref.prefetch %[[FLAT]][%[[AT]]], read, locality<2>, data
//       CHECK:   memref.atomic_rmw addf %[[X]], %[[FLAT]][%[[AT]]]
//       CHECK:   memref.generic_atomic_rmw %[[FLAT]][%[[AT]]]
//       CHECK:     arith.mulf
//       CHECK:   return %arg1
func.func @binding(%bytes: index, %n: index, %i: index, %j: index) -> index {
  %c1 = arith.constant 1 : index
  %span = hal.interface.binding.subspan layout(#layout) binding(0) offset(%bytes) : memref<4x?xf32, strided<[?, 1], offset: ?>>{%n}
  %m = memref.assume_alignment %span, 4 : memref<4x?xf32, strided<[?, 1], offset: ?>>
  %x = memref.load %m[%i, %j] : memref<4x?xf32, strided<[?, 1], offset: ?>>
  memref.store %x, %m[%j, %i] : memref<4x?xf32, strided<[?, 1], offset: ?>>
  memref.prefetch %m[%i, %j], read, locality<2>, data : memref<4x?xf32, strided<[?, 1], offset: ?>>
  %a = memref.atomic_rmw addf %x, %m[%i, %j] : (f32, memref<4x?xf32, strided<[?, 1], offset: ?>>) -> f32
  %b = memref.generic_atomic_rmw %m[%i, %j] : memref<4x?xf32, strided<[?, 1], offset: ?>> {
  ^bb0(%old: f32):
    %new = arith.mulf %old, %a : f32
    memref.atomic_yield %new : f32
  }
  %size = memref.dim %m, %c1 : memref<4x?xf32, strided<[?, 1], offset: ?>>
  return %size : index
}

// 64 bytes are 16 f32, 4 vectors of 4, and 128 i4.
// CHECK-LABEL: func @element_types
//       CHECK:   %[[AT:.+]] = arith.constant 16 : index
//       CHECK:   memref.load %{{.+}}[%[[AT]]] : memref<?xf32>
//       CHECK:   (s0 * 4 + 4)
//  CHECK-NEXT:   memref.load {{.*}} : memref<?xvector<4xf32>>
//       CHECK:   (s0 * 7 + 128)
//  CHECK-NEXT:   memref.load {{.*}} : memref<?xi4>
func.func @element_types(%i: index) -> (f32, vector<4xf32>, i4) {
  %bytes = arith.constant 64 : index
  %scalar = hal.interface.binding.subspan layout(#layout) binding(0) offset(%bytes) : memref<f32>
  %a = memref.load %scalar[] : memref<f32>
  %vectors = hal.interface.binding.subspan layout(#layout) binding(0) offset(%bytes) : memref<2x3xvector<4xf32>>
  %b = memref.load %vectors[%i, %i] : memref<2x3xvector<4xf32>>
  %nibbles = hal.interface.binding.subspan layout(#layout) binding(0) offset(%bytes) : memref<2x6xi4>
  %c = memref.load %nibbles[%i, %i] : memref<2x6xi4>
  return %a, %b, %c : f32, vector<4xf32>, i4
}

// CHECK-LABEL: func @booleans
//       CHECK:   (s0 * 4 + 64)
//       CHECK:   %[[BYTE:.+]] = memref.load {{.*}} : memref<?xi8>
//       CHECK:   %[[BIT:.+]] = arith.trunci %[[BYTE]] : i8 to i1
//       CHECK:   %[[WIDE:.+]] = arith.extui %arg1 : vector<2xi1> to vector<2xi8>
//       CHECK:   vector.store %[[WIDE]]
//       CHECK:   return %[[BIT]]
// PACKED-LABEL: func @booleans
//       PACKED:   memref.load {{.*}} : memref<?xi1>
func.func @booleans(%i: index, %bits: vector<2xi1>) -> i1 {
  %bytes = arith.constant 64 : index
  %m = hal.interface.binding.subspan layout(#layout) binding(0) offset(%bytes) : memref<2x3xi1>
  %x = memref.load %m[%i, %i] : memref<2x3xi1>
  vector.store %bits, %m[%i, %i] : memref<2x3xi1>, vector<2xi1>
  return %x : i1
}

// The form of a kernel: a view rebuilt from metadata. The base buffer may also go to a C function.
// CHECK-LABEL: func @kernel
//       CHECK:   %[[START:.+]] = arith.divui %arg0
//       CHECK:   %[[FLAT:.+]] = hal.interface.binding.subspan
//       CHECK:   %[[BASE:.+]] = memref.reinterpret_cast %[[FLAT]] to offset: [0], sizes: [], strides: []
//       CHECK:   call @external(%[[BASE]], %[[START]])
//       CHECK:   %[[AT:.+]] = affine.apply affine_map<()[s0, s1] -> (s0 + s1 * 9)>()[%[[START]], %arg1]
//       CHECK:   vector.maskedload %[[FLAT]][%[[AT]]], %arg2, %arg3
//       CHECK:   vector.maskedstore %[[FLAT]][%[[AT]]], %arg2
func.func private @external(memref<f32>, index)
func.func @kernel(%bytes: index, %i: index, %mask: vector<4xi1>, %fill: vector<4xf32>) {
  %m = hal.interface.binding.subspan layout(#layout) binding(0) offset(%bytes) : memref<4x8xf32>
  %r:6 = "codegen.extract_strided_metadata"(%m)
      : (memref<4x8xf32>) -> (memref<f32>, index, index, index, index, index)
  func.call @external(%r#0, %r#1) : (memref<f32>, index) -> ()
  %v = memref.reinterpret_cast %r#0 to offset: [%r#1], sizes: [4, 8], strides: [%r#4, 1]
      : memref<f32> to memref<4x8xf32, strided<[?, 1], offset: ?>>
  %x = vector.maskedload %v[%i, %i], %mask, %fill
      : memref<4x8xf32, strided<[?, 1], offset: ?>>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.maskedstore %v[%i, %i], %mask, %x : memref<4x8xf32, strided<[?, 1], offset: ?>>, vector<4xi1>, vector<4xf32>
  return
}

// -----

// CHECK-LABEL: func @allocations
//       CHECK:   %[[COUNT:.+]] = affine.apply affine_map<()[s0] -> (s0 * 6)>()[%arg0]
//       CHECK:   %[[HEAP:.+]] = memref.alloc(%[[COUNT]]) {{.*}}64{{.*}} : memref<?xf32>
//       CHECK:   %[[STACK:.+]] = memref.alloca() : memref<1xf32>
//       CHECK:   %[[PADDED:.+]] = memref.alloca() : memref<15xf32>
//       CHECK:   (s0 * 11 + 3)
//  CHECK-NEXT:   memref.load %[[PADDED]]
//       CHECK:   memref.dealloc %[[HEAP]]
func.func @allocations(%n: index, %i: index) {
  %heap = "memref.alloc"(%n) <{alignment = 64 : i64, operandSegmentSizes = array<i32: 1, 0>}> : (index) -> memref<?x6xf32>
  %stack = memref.alloca() : memref<f32>
  %padded = memref.alloca() : memref<2x2xf32, strided<[10, 1], offset: 3>>
  %x = memref.load %padded[%i, %i] : memref<2x2xf32, strided<[10, 1], offset: 3>>
  memref.store %x, %heap[%i, %i] : memref<?x6xf32>
  memref.store %x, %stack[] : memref<f32>
  memref.dealloc %heap : memref<?x6xf32>
  return
}

// CHECK-LABEL: func @views
//  CHECK-NEXT:   %[[FLAT:.+]] = memref.alloca() : memref<48xf32>
//  CHECK-NEXT:   %[[AT:.+]] = affine.apply affine_map<()[s0, s1] -> (s0 * 2 + s1 * 8 + 9)>()[%arg0, %arg1]
//  CHECK-NEXT:   memref.load %[[FLAT]][%[[AT]]]
func.func @views(%i: index, %j: index) -> f32 {
  %m = memref.alloca() : memref<48xf32>
  %a = memref.expand_shape %m [[0, 1]] output_shape [6, 8] : memref<48xf32> into memref<6x8xf32>
  %b = memref.subview %a[1, 1] [4, 3] [1, 2] : memref<6x8xf32> to memref<4x3xf32, strided<[8, 2], offset: 9>>
  %c = memref.transpose %b (i, j) -> (j, i)
      : memref<4x3xf32, strided<[8, 2], offset: 9>> to memref<3x4xf32, strided<[2, 8], offset: 9>>
  %x = memref.load %c[%i, %j] : memref<3x4xf32, strided<[2, 8], offset: 9>>
  return %x : f32
}

// CHECK-LABEL: func @view_of_bytes
//       CHECK:   %[[FLAT:.+]] = memref.view %{{.+}}[%arg0][] : memref<256xi8> to memref<12xf32>
//       CHECK:   memref.load %[[FLAT]]
func.func @view_of_bytes(%i: index) -> f32 {
  %bytes = memref.alloca() : memref<256xi8>
  %m = memref.view %bytes[%i][] : memref<256xi8> to memref<3x4xf32>
  %x = memref.load %m[%i, %i] : memref<3x4xf32>
  return %x : f32
}

// CHECK-LABEL: func @matrices
//       CHECK:   %[[FLAT:.+]] = memref.alloc() : memref<1024xf16, #gpu.address_space<workgroup>>
//       CHECK:   %[[AT:.+]] = affine.apply affine_map<()[s0] -> (s0 * 33)>
//       CHECK:   gpu.subgroup_mma_load_matrix %[[FLAT]][%[[AT]]] {{.*}}32
//       CHECK:   gpu.subgroup_mma_store_matrix %{{.+}}, %[[FLAT]][%[[AT]]] {{.*}}32
!shared = memref<32x32xf16, #gpu.address_space<workgroup>>
!tile = !gpu.mma_matrix<16x16xf16, "COp">
func.func @matrices(%i: index) {
  %m = memref.alloc() : !shared
  %x = "gpu.subgroup_mma_load_matrix"(%m, %i, %i) <{leadDimension = 32 : index}> : (!shared, index, index) -> !tile
  "gpu.subgroup_mma_store_matrix"(%x, %m, %i, %i) <{leadDimension = 32 : index}> : (!tile, !shared, index, index) -> ()
  return
}

// CHECK-LABEL: func @conversion_cast
//       CHECK:   %[[FLAT:.+]] = memref.alloca() : memref<24xf32>
//       CHECK:   unrealized_conversion_cast %[[FLAT]] :
//       CHECK:   %[[ROWS:.+]] = memref.subview %[[FLAT]][12] [12] [1]
//       CHECK:   unrealized_conversion_cast %[[ROWS]] :
func.func @conversion_cast() -> (i64, i64) {
  %m = memref.alloca() : memref<4x6xf32>
  %a = builtin.unrealized_conversion_cast %m : memref<4x6xf32> to i64
  %rows = memref.subview %m[2, 0] [2, 6] [1, 1] : memref<4x6xf32> to memref<2x6xf32, strided<[6, 1], offset: 12>>
  %b = builtin.unrealized_conversion_cast %rows : memref<2x6xf32, strided<[6, 1], offset: 12>> to i64
  return %a, %b : i64, i64
}

// A row that may run past its end gets a mask: in one dimension, the next row would be in bounds.
// CHECK-LABEL: func @transfers
//       CHECK:   %[[FLAT:.+]] = memref.alloca() : memref<24xf32>
//       CHECK:   %[[ROOM:.+]] = affine.apply affine_map<()[s0] -> (-s0 + 6)>()[%arg0]
//       CHECK:   %[[MASK:.+]] = vector.create_mask %[[ROOM]] : vector<4xi1>
//       CHECK:   %[[X:.+]] = vector.transfer_read %[[FLAT]][%[[AT:.+]]], %arg1, %[[MASK]] {in_bounds = [true]}
//       CHECK:   vector.transfer_write %[[X]], %[[FLAT]][%[[AT]]] {in_bounds = [true]}
//       CHECK:   vector.transfer_write %[[X]], %[[FLAT]][%[[AT]]], %arg2 {in_bounds = [true]}
//   CHECK-NOT:   vector.mask
func.func @transfers(%i: index, %pad: f32, %mask: vector<4xi1>) {
  %m = memref.alloca() : memref<4x6xf32>
  %x = vector.transfer_read %m[%i, %i], %pad : memref<4x6xf32>, vector<4xf32>
  vector.transfer_write %x, %m[%i, %i] {in_bounds = [true]} : vector<4xf32>, memref<4x6xf32>
  vector.mask %mask { vector.transfer_write %x, %m[%i, %i] {in_bounds = [true]} : vector<4xf32>, memref<4x6xf32> } : vector<4xi1>
  return
}

// CHECK-LABEL: func @rows
// CHECK-COUNT-2:   vector.load %{{.+}} : memref<24xf32>, vector<4xf32>
// CHECK-COUNT-2:   vector.store %{{.+}} : memref<24xf32>, vector<4xf32>
//         CHECK:   vector.gather %{{.+}}[%{{[0-9]+}}] [%arg1], %arg2, %arg3 : memref<24xf32>
func.func @rows(%i: index, %lanes: vector<4xindex>, %mask: vector<4xi1>, %fill: vector<4xf32>) -> vector<4xf32> {
  %m = memref.alloca() : memref<4x6xf32>
  %x = vector.load %m[%i, %i] : memref<4x6xf32>, vector<2x4xf32>
  vector.store %x, %m[%i, %i] : memref<4x6xf32>, vector<2x4xf32>
  %y = vector.gather %m[%i, %i] [%lanes], %mask, %fill
      : memref<4x6xf32>, vector<4xindex>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  return %y : vector<4xf32>
}

// CHECK-LABEL: func @transfer_of_vector_elements
//       CHECK:   vector.transfer_read {{.*}} : memref<6xvector<4xf32>>, vector<2x4xf32>
func.func @transfer_of_vector_elements(%i: index, %pad: vector<4xf32>) -> vector<2x4xf32> {
  %m = memref.alloca() : memref<2x3xvector<4xf32>>
  %x = vector.transfer_read %m[%i, %i], %pad {in_bounds = [true]} : memref<2x3xvector<4xf32>>, vector<2x4xf32>
  return %x : vector<2x4xf32>
}

// -----

// CHECK: memref.global "private" constant @table : memref<6xi4> = dense<[1, 2, 3, 4, 5, 6]>
// CHECK: memref.global "private" @splat : memref<4xbf16> = dense<2.000000e+00>
// CHECK: memref.global "private" @scalar : memref<1xf32> = dense<3.000000e+00>
// CHECK: memref.global "private" @blank : memref<4xf32> = uninitialized
// CHECK: memref.global "private" constant @weights : memref<4xi8> = dense_resource<blob>
memref.global "private" constant @table : memref<2x3xi4> = dense<[[1, 2, 3], [4, 5, 6]]>
memref.global "private" @splat : memref<2x2xbf16> = dense<2.0>
memref.global "private" @scalar : memref<f32> = dense<3.0>
memref.global "private" @blank : memref<2x2xf32> = uninitialized
memref.global "private" constant @weights : memref<2x2xi8> = dense_resource<blob>
// CHECK-LABEL: func @globals
//       CHECK:   %[[FLAT:.+]] = memref.get_global @table : memref<6xi4>
//       CHECK:   memref.load %[[FLAT]]
func.func @globals(%i: index) -> i4 {
  %m = memref.get_global @table : memref<2x3xi4>
  %x = memref.load %m[%i, %i] : memref<2x3xi4>
  return %x : i4
}
{-# dialect_resources: { builtin: { blob: "0x0100000001020304" } } #-}

// -----

// One user that needs the shape keeps the buffer whole, for its other users too.
// CHECK-LABEL: func @left_whole
//  CHECK-NEXT:   %[[WHOLE:.+]] = memref.alloca() : memref<4x4xf32>
//  CHECK-NEXT:   memref.alloca() : memref<16xf32>
//  CHECK-NEXT:   memref.load %[[WHOLE]][%arg0, %arg0]
//  CHECK-NEXT:   memref.subview %[[WHOLE]]
func.func private @takes_row(memref<4xf32, strided<[1], offset: ?>>)
func.func @left_whole(%i: index) {
  // expected-remark @+1 {{memref<4x4xf32> is not flattened: 'func.call' needs it in its shape}}
  %m = memref.alloca() : memref<4x4xf32>
  %other = memref.alloca() : memref<4x4xf32>
  %x = memref.load %m[%i, %i] : memref<4x4xf32>
  %row = memref.subview %m[%i, 0] [1, 4] [1, 1] : memref<4x4xf32> to memref<4xf32, strided<[1], offset: ?>>
  func.call @takes_row(%row) : (memref<4xf32, strided<[1], offset: ?>>) -> ()
  memref.store %x, %other[%i, %i] : memref<4x4xf32>
  return
}

// CHECK: memref.global "private" @shared : memref<2x2xf32>
// CHECK: memref.load {{.*}} : memref<2x2xf32>
// expected-remark @+1 {{'func.return' needs it in its shape}}
memref.global "private" @shared : memref<2x2xf32> = uninitialized
func.func @reads_global(%i: index) -> f32 {
  %m = memref.get_global @shared : memref<2x2xf32>
  %x = memref.load %m[%i, %i] : memref<2x2xf32>
  return %x : f32
}
func.func @returns_global() -> memref<2x2xf32> {
  %m = memref.get_global @shared : memref<2x2xf32>
  return %m : memref<2x2xf32>
}

!tiled = memref<4x4xf32, affine_map<(i, j) -> (i floordiv 2, j, i mod 2)>>
func.func @other_reasons(%binding: !stream.binding, %i: index, %pad: f32) -> (f32, f32, i64, vector<[4]xf32>) {
  // expected-remark @+1 {{its offset is not final}}
  %early = stream.binding.subspan %binding[%i] : !stream.binding -> memref<4x4xf32>
  %a = memref.load %early[%i, %i] : memref<4x4xf32>
  // expected-remark @+1 {{its layout is not given by sizes and strides}}
  %tiled = memref.alloc() : !tiled
  %b = memref.load %tiled[%i, %i] : !tiled
  // expected-remark @+1 {{takes a view whose elements are not known to be contiguous}}
  %gaps = memref.alloca() : memref<2x2xf32, strided<[4, 1]>>
  %c = builtin.unrealized_conversion_cast %gaps : memref<2x2xf32, strided<[4, 1]>> to i64
  // expected-remark @+1 {{moves a scalable vector that is not one contiguous row}}
  %columns = memref.alloca() : memref<8x8xf32>
  %d = vector.transfer_read %columns[%i, %i], %pad {permutation_map = affine_map<(i, j) -> (i)>} : memref<8x8xf32>, vector<[4]xf32>
  return %a, %b, %c, %d : f32, f32, i64, vector<[4]xf32>
}
