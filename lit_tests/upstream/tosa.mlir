// RUN: graft-opt %s --graft-rules=%S/Inputs/rules.py:tosa_abs_of_negate --iree-tosa-input-transformation-pipeline > %t
// RUN: filecheck %s < %t
// RUN: not grep -F -e '= tosa.' -e '"tosa.' %t

// CHECK-LABEL: func @rule
//   CHECK-NOT:   arith.negf
//       CHECK:   math.absf
func.func @rule(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %negated = tosa.negate %x, %zero, %zero : (tensor<3x5xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<3x5xf32>
  %y = tosa.abs %negated : (tensor<3x5xf32>) -> tensor<3x5xf32>
  return %y : tensor<3x5xf32>
}

// CHECK-LABEL: func @convolution
//       CHECK:   tensor.pad
//       CHECK:   linalg.conv_2d_nhwc_hwcf
func.func @convolution(%x: tensor<1x5x5x3xf32>, %w: tensor<2x3x3x3xf32>, %b: tensor<2xf32>) -> tensor<1x3x3x2xf32> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %y = "tosa.conv2d"(%x, %w, %b, %zero, %zero)
      <{acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 2, 2>}>
      : (tensor<1x5x5x3xf32>, tensor<2x3x3x3xf32>, tensor<2xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x3x3x2xf32>
  return %y : tensor<1x3x3x2xf32>
}

// CHECK-LABEL: func @depthwise
//       CHECK:   linalg.depthwise_conv_2d_nhwc_hwcm
func.func @depthwise(%x: tensor<1x5x5x3xf32>, %w: tensor<2x2x3x2xf32>, %b: tensor<6xf32>) -> tensor<1x4x4x6xf32> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %y = "tosa.depthwise_conv2d"(%x, %w, %b, %zero, %zero)
      <{acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>}>
      : (tensor<1x5x5x3xf32>, tensor<2x2x3x2xf32>, tensor<6xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x4x6xf32>
  return %y : tensor<1x4x4x6xf32>
}

// CHECK-LABEL: func @pooling
//       CHECK:   linalg.pooling_nhwc_max
//       CHECK:   linalg.pooling_nhwc_sum
func.func @pooling(%x: tensor<1x4x6x3xf32>) -> (tensor<1x2x3x3xf32>, tensor<1x2x3x3xf32>) {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %most = "tosa.max_pool2d"(%x) <{kernel = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 2>}>
      : (tensor<1x4x6x3xf32>) -> tensor<1x2x3x3xf32>
  %mean = "tosa.avg_pool2d"(%x, %zero, %zero)
      <{acc_type = f32, kernel = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 2>}>
      : (tensor<1x4x6x3xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x2x3x3xf32>
  return %most, %mean : tensor<1x2x3x3xf32>, tensor<1x2x3x3xf32>
}

// CHECK-LABEL: func @matmul
//       CHECK:   linalg.batch_matmul
func.func @matmul(%a: tensor<2x3x5xf32>, %b: tensor<2x5x4xf32>) -> tensor<2x3x4xf32> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %y = tosa.matmul %a, %b, %zero, %zero
      : (tensor<2x3x5xf32>, tensor<2x5x4xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x3x4xf32>
  return %y : tensor<2x3x4xf32>
}

// CHECK-LABEL: func @argmax
//       CHECK:   linalg.index 1
func.func @argmax(%x: tensor<3x7xf32>) -> tensor<3xi32> {
  %y = "tosa.argmax"(%x) <{axis = 1 : i32}> : (tensor<3x7xf32>) -> tensor<3xi32>
  return %y : tensor<3xi32>
}

// CHECK-LABEL: func @reductions
//       CHECK:   linalg.reduce
//       CHECK:   linalg.reduce
func.func @reductions(%x: tensor<3x7xf32>) -> (tensor<3x1xf32>, tensor<1x7xf32>) {
  %sum = "tosa.reduce_sum"(%x) <{axis = 1 : i32}> : (tensor<3x7xf32>) -> tensor<3x1xf32>
  %least = "tosa.reduce_min"(%x) <{axis = 0 : i32}> : (tensor<3x7xf32>) -> tensor<1x7xf32>
  return %sum, %least : tensor<3x1xf32>, tensor<1x7xf32>
}

// CHECK-LABEL: func @table
//       CHECK:   tensor.extract %arg1
func.func @table(%x: tensor<12xi8>, %table: tensor<256xi8>) -> tensor<12xi8> {
  %y = tosa.table %x, %table : (tensor<12xi8>, tensor<256xi8>) -> tensor<12xi8>
  return %y : tensor<12xi8>
}

// CHECK-LABEL: func @resize
// CHECK-COUNT-4:   tensor.extract %arg0
func.func @resize(%x: tensor<1x3x3x2xf32>) -> tensor<1x5x5x2xf32> {
  %scale = "tosa.const_shape"() <{values = dense<[2, 1, 2, 1]> : tensor<4xindex>}> : () -> !tosa.shape<4>
  %none = "tosa.const_shape"() <{values = dense<0> : tensor<2xindex>}> : () -> !tosa.shape<2>
  %y = "tosa.resize"(%x, %scale, %none, %none) <{mode = #tosa.resize_mode<BILINEAR>}>
      : (tensor<1x3x3x2xf32>, !tosa.shape<4>, !tosa.shape<2>, !tosa.shape<2>) -> tensor<1x5x5x2xf32>
  return %y : tensor<1x5x5x2xf32>
}

// CHECK-LABEL: func @tile
//       CHECK:   linalg.generic
//       CHECK:   tensor.collapse_shape
func.func @tile(%x: tensor<2x3xf32>) -> tensor<6x6xf32> {
  %times = "tosa.const_shape"() <{values = dense<[3, 2]> : tensor<2xindex>}> : () -> !tosa.shape<2>
  %y = tosa.tile %x, %times : (tensor<2x3xf32>, !tosa.shape<2>) -> tensor<6x6xf32>
  return %y : tensor<6x6xf32>
}

// An int8 product with zero points 3 and -5, scaled by 3/1024 to an int8 with zero point 7.
// CHECK-LABEL: func @quantized
//       CHECK:   linalg.quantized_batch_matmul
//       CHECK:   arith.trunci {{.*}} i32 to i8
func.func @quantized(%a: tensor<1x4x8xi8>, %b: tensor<1x8x4xi8>) -> tensor<1x4x4xi8> {
  %a_zero = "tosa.const"() <{values = dense<3> : tensor<1xi8>}> : () -> tensor<1xi8>
  %b_zero = "tosa.const"() <{values = dense<-5> : tensor<1xi8>}> : () -> tensor<1xi8>
  %wide = tosa.matmul %a, %b, %a_zero, %b_zero
      : (tensor<1x4x8xi8>, tensor<1x8x4xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x4x4xi32>
  %multiplier = "tosa.const"() <{values = dense<1610612736> : tensor<1xi32>}> : () -> tensor<1xi32>
  %shift = "tosa.const"() <{values = dense<39> : tensor<1xi8>}> : () -> tensor<1xi8>
  %in_zero = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  %out_zero = "tosa.const"() <{values = dense<7> : tensor<1xi8>}> : () -> tensor<1xi8>
  %y = "tosa.rescale"(%wide, %multiplier, %shift, %in_zero, %out_zero)
      <{input_unsigned = false, output_unsigned = false, per_channel = false, scale32 = true,
        rounding_mode = #tosa.rounding_mode<SINGLE_ROUND>}>
      : (tensor<1x4x4xi32>, tensor<1xi32>, tensor<1xi8>, tensor<1xi32>, tensor<1xi8>) -> tensor<1x4x4xi8>
  return %y : tensor<1x4x4xi8>
}
