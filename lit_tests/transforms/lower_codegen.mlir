// RUN: graft-opt %s --graft-lower-codegen --cse --mlir-print-local-scope | filecheck %s

#layout = #hal.pipeline.layout<bindings = [#hal.pipeline.binding<storage_buffer>]>

// CHECK-LABEL: func @dynamic
//   CHECK-DAG:   %[[ZERO:.+]] = arith.constant 0 : index
//   CHECK-DAG:   %[[FOUR:.+]] = arith.constant 4 : index
//   CHECK-DAG:   %[[OFFSET:.+]] = arith.divui %arg0, %[[FOUR]]
//   CHECK-DAG:   %[[COUNT:.+]] = affine.apply affine_map<()[s0, s1] -> (s1 + s0 * 3)>()[%arg1, %[[OFFSET]]]
//       CHECK:   %[[FLAT:.+]] = hal.interface.binding.subspan
//  CHECK-SAME:     binding(0) alignment(64) offset(%[[ZERO]]) flags(ReadOnly) : memref<?xf32>{%[[COUNT]]}
//       CHECK:   %[[BASE:.+]] = memref.reinterpret_cast %[[FLAT]] to offset: [0], sizes: [], strides: []
//       CHECK:   return %[[BASE]], %[[OFFSET]], %arg1, %arg1
func.func @dynamic(%bytes: index, %n: index) -> (memref<f32>, index, index, index) {
  %m = hal.interface.binding.subspan layout(#layout) binding(0) alignment(64) offset(%bytes) flags(ReadOnly) : memref<3x?xf32>{%n}
  %r:6 = "codegen.extract_strided_metadata"(%m)
      : (memref<3x?xf32>) -> (memref<f32>, index, index, index, index, index)
  return %r#0, %r#1, %r#3, %r#4 : memref<f32>, index, index, index
}

// 192 bytes, in elements of each storage type. An i1 takes a byte; i4 and i2 are packed.
// CHECK-LABEL: func @element_types
//   CHECK-DAG:   %[[N192:.+]] = arith.constant 192 : index
//   CHECK-DAG:   %[[N384:.+]] = arith.constant 384 : index
//   CHECK-DAG:   %[[N768:.+]] = arith.constant 768 : index
//   CHECK-DAG:   %[[N96:.+]] = arith.constant 96 : index
//   CHECK-DAG:   %[[N24:.+]] = arith.constant 24 : index
//   CHECK-DAG:   %[[N12:.+]] = arith.constant 12 : index
//   CHECK-DAG:   %[[SIZE:.+]] = util.sizeof index
//   CHECK-DAG:   %[[INDICES:.+]] = arith.divui %[[N192]], %[[SIZE]]
//       CHECK:   return %[[N192]], %[[N384]], %[[N768]], %[[N96]], %[[N24]], %[[N12]], %[[INDICES]]
func.func @element_types() -> (index, index, index, index, index, index, index) {
  %bytes = arith.constant 192 : index
  %m0 = hal.interface.binding.subspan layout(#layout) binding(0) offset(%bytes) : memref<i1>
  %r0:2 = "codegen.extract_strided_metadata"(%m0) : (memref<i1>) -> (memref<i1>, index)
  %m1 = hal.interface.binding.subspan layout(#layout) binding(0) offset(%bytes) : memref<8xi4>
  %r1:4 = "codegen.extract_strided_metadata"(%m1) : (memref<8xi4>) -> (memref<i4>, index, index, index)
  %m2 = hal.interface.binding.subspan layout(#layout) binding(0) offset(%bytes) : memref<8xi2>
  %r2:4 = "codegen.extract_strided_metadata"(%m2) : (memref<8xi2>) -> (memref<i2>, index, index, index)
  %m3 = hal.interface.binding.subspan layout(#layout) binding(0) offset(%bytes) : memref<bf16>
  %r3:2 = "codegen.extract_strided_metadata"(%m3) : (memref<bf16>) -> (memref<bf16>, index)
  %m4 = hal.interface.binding.subspan layout(#layout) binding(0) offset(%bytes) : memref<complex<f32>>
  %r4:2 = "codegen.extract_strided_metadata"(%m4) : (memref<complex<f32>>) -> (memref<complex<f32>>, index)
  %m5 = hal.interface.binding.subspan layout(#layout) binding(0) offset(%bytes) : memref<vector<4xf32>>
  %r5:2 = "codegen.extract_strided_metadata"(%m5) : (memref<vector<4xf32>>) -> (memref<vector<4xf32>>, index)
  %m6 = hal.interface.binding.subspan layout(#layout) binding(0) offset(%bytes) : memref<index>
  %r6:2 = "codegen.extract_strided_metadata"(%m6) : (memref<index>) -> (memref<index>, index)
  return %r0#1, %r1#1, %r2#1, %r3#1, %r4#1, %r5#1, %r6#1 : index, index, index, index, index, index, index
}

// 64 bytes are half an element, so they stay on the subspan.
// CHECK-LABEL: func @offset_inside_an_element
//       CHECK:   %[[BYTES:.+]] = arith.constant 64 : index
//       CHECK:   hal.interface.binding.subspan {{.*}} offset(%[[BYTES]]) : memref<?xvector<32xf32>>
//       CHECK:   %[[ZERO:.+]] = arith.constant 0 : index
//       CHECK:   return %{{.+}}, %[[ZERO]]
func.func @offset_inside_an_element() -> (memref<vector<32xf32>>, index) {
  %bytes = arith.constant 64 : index
  %m = hal.interface.binding.subspan layout(#layout) binding(0) offset(%bytes) : memref<2xvector<32xf32>>
  %r:4 = "codegen.extract_strided_metadata"(%m)
      : (memref<2xvector<32xf32>>) -> (memref<vector<32xf32>>, index, index, index)
  return %r#0, %r#1 : memref<vector<32xf32>>, index
}

// The upstream op on this view would fold to 2.
// CHECK-LABEL: func @view_of_binding
//       CHECK:   %[[START:.+]] = arith.divui %arg0
//       CHECK:   %[[OFFSET:.+]] = affine.apply affine_map<()[s0] -> (s0 + 2)>()[%[[START]]]
//       CHECK:   return %[[OFFSET]]
func.func @view_of_binding(%bytes: index) -> index {
  %m = hal.interface.binding.subspan layout(#layout) binding(0) offset(%bytes) : memref<8xf32>
  %v = memref.subview %m[2] [4] [1] : memref<8xf32> to memref<4xf32, strided<[1], offset: 2>>
  %r:4 = "codegen.extract_strided_metadata"(%v)
      : (memref<4xf32, strided<[1], offset: 2>>) -> (memref<f32>, index, index, index)
  return %r#1 : index
}

// CHECK-LABEL: func @argument
//  CHECK-NEXT:   %{{.+}}, %[[OFFSET:.+]], %{{.+}}, %{{.+}} = memref.extract_strided_metadata %arg0
//  CHECK-NEXT:   return %[[OFFSET]]
func.func @argument(%m: memref<4xf32, strided<[1], offset: ?>>) -> index {
  %r:4 = "codegen.extract_strided_metadata"(%m)
      : (memref<4xf32, strided<[1], offset: ?>>) -> (memref<f32>, index, index, index)
  return %r#1 : index
}

// CHECK-LABEL: func @offset_not_final
//       CHECK:   "codegen.extract_strided_metadata"
func.func @offset_not_final(%binding: !stream.binding, %bytes: index) -> index {
  %m = stream.binding.subspan %binding[%bytes] : !stream.binding -> memref<4xf32>
  %r:4 = "codegen.extract_strided_metadata"(%m) : (memref<4xf32>) -> (memref<f32>, index, index, index)
  return %r#1 : index
}
