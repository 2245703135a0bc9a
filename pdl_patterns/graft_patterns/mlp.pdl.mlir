// Sends each f32 matmul, together with the ReLU after it if there is one, to the function `mlp_external`.
// mlp.c defines it:
//
//   graft compile --graft-rules=mlp.pdl.mlir --graft-kernels=mlp.c model.mlir -o model.vmfb

// relu(x @ w)
pdl.pattern @mlp_relu : benefit(2) {
  %f32 = pdl.type : f32
  %x_type = pdl.type
  %w_type = pdl.type
  %y_type = pdl.type
  %x = pdl.operand : %x_type
  %w = pdl.operand : %w_type
  %zero_attr = pdl.attribute = 0.0 : f32
  %zero_op = pdl.operation "arith.constant" {"value" = %zero_attr} -> (%f32 : !pdl.type)
  %zero = pdl.result 0 of %zero_op
  %storage = pdl.operand
  %fill = pdl.operation "linalg.fill"(%zero, %storage : !pdl.value, !pdl.value) -> (%y_type : !pdl.type)
  %zeros = pdl.result 0 of %fill
  %matmul = pdl.operation "linalg.matmul"(%x, %w, %zeros : !pdl.value, !pdl.value, !pdl.value) -> (%y_type : !pdl.type)
  pdl.apply_native_constraint "checkTensorElementType"(%x_type, %f32 : !pdl.type, !pdl.type)
  pdl.apply_native_constraint "checkTensorElementType"(%w_type, %f32 : !pdl.type, !pdl.type)
  pdl.apply_native_constraint "checkTensorElementType"(%y_type, %f32 : !pdl.type, !pdl.type)

  %product = pdl.result 0 of %matmul
  %output = pdl.operand
  %maps = pdl.attribute
  %iterators = pdl.attribute
  %relu_type = pdl.type
  %relu = pdl.operation "linalg.generic"(%product, %output : !pdl.value, !pdl.value)
      {"indexing_maps" = %maps, "iterator_types" = %iterators} -> (%relu_type : !pdl.type)
  pdl.apply_native_constraint "isRelu"(%relu : !pdl.operation)
  // Otherwise the product would be computed twice.
  pdl.apply_native_constraint "hasOneUse"(%product : !pdl.value)

  pdl.rewrite %relu {
    %index = pdl.type : index
    %i32 = pdl.type : i32
    %i1 = pdl.type : i1
    %rows_attr = pdl.attribute = 0 : index
    %rows_op = pdl.operation "arith.constant" {"value" = %rows_attr} -> (%index : !pdl.type)
    %rows = pdl.result 0 of %rows_op
    %columns_attr = pdl.attribute = 1 : index
    %columns_op = pdl.operation "arith.constant" {"value" = %columns_attr} -> (%index : !pdl.type)
    %columns = pdl.result 0 of %columns_op
    %with_relu_attr = pdl.attribute = true
    %with_relu_op = pdl.operation "arith.constant" {"value" = %with_relu_attr} -> (%i1 : !pdl.type)
    %with_relu = pdl.result 0 of %with_relu_op

    %m_op = pdl.operation "tensor.dim"(%x, %rows : !pdl.value, !pdl.value) -> (%index : !pdl.type)
    %m = pdl.result 0 of %m_op
    %m32_op = pdl.operation "arith.index_cast"(%m : !pdl.value) -> (%i32 : !pdl.type)
    %m32 = pdl.result 0 of %m32_op
    %n_op = pdl.operation "tensor.dim"(%w, %columns : !pdl.value, !pdl.value) -> (%index : !pdl.type)
    %n = pdl.result 0 of %n_op
    %n32_op = pdl.operation "arith.index_cast"(%n : !pdl.value) -> (%i32 : !pdl.type)
    %n32 = pdl.result 0 of %n32_op
    %k_op = pdl.operation "tensor.dim"(%x, %columns : !pdl.value, !pdl.value) -> (%index : !pdl.type)
    %k = pdl.result 0 of %k_op
    %k32_op = pdl.operation "arith.index_cast"(%k : !pdl.value) -> (%i32 : !pdl.type)
    %k32 = pdl.result 0 of %k32_op

    %function = pdl.attribute = "mlp_external"
    %inputs = pdl.range %x, %w : !pdl.value, !pdl.value
    %results = pdl.results of %relu
    %sizes = pdl.range %m, %n : !pdl.value, !pdl.value
    %scalars = pdl.range %m32, %n32, %k32, %with_relu : !pdl.value, !pdl.value, !pdl.value, !pdl.value
    pdl.apply_native_rewrite "rewriteAsFlowDispatch"(%relu, %function, %inputs, %results, %sizes, %scalars
        : !pdl.operation, !pdl.attribute, !pdl.range<value>, !pdl.range<value>, !pdl.range<value>, !pdl.range<value>)
  }
}

// x @ w
pdl.pattern @mlp_matmul : benefit(1) {
  %f32 = pdl.type : f32
  %x_type = pdl.type
  %w_type = pdl.type
  %y_type = pdl.type
  %x = pdl.operand : %x_type
  %w = pdl.operand : %w_type
  %zero_attr = pdl.attribute = 0.0 : f32
  %zero_op = pdl.operation "arith.constant" {"value" = %zero_attr} -> (%f32 : !pdl.type)
  %zero = pdl.result 0 of %zero_op
  %storage = pdl.operand
  %fill = pdl.operation "linalg.fill"(%zero, %storage : !pdl.value, !pdl.value) -> (%y_type : !pdl.type)
  %zeros = pdl.result 0 of %fill
  %matmul = pdl.operation "linalg.matmul"(%x, %w, %zeros : !pdl.value, !pdl.value, !pdl.value) -> (%y_type : !pdl.type)
  pdl.apply_native_constraint "checkTensorElementType"(%x_type, %f32 : !pdl.type, !pdl.type)
  pdl.apply_native_constraint "checkTensorElementType"(%w_type, %f32 : !pdl.type, !pdl.type)
  pdl.apply_native_constraint "checkTensorElementType"(%y_type, %f32 : !pdl.type, !pdl.type)

  pdl.rewrite %matmul {
    %index = pdl.type : index
    %i32 = pdl.type : i32
    %i1 = pdl.type : i1
    %rows_attr = pdl.attribute = 0 : index
    %rows_op = pdl.operation "arith.constant" {"value" = %rows_attr} -> (%index : !pdl.type)
    %rows = pdl.result 0 of %rows_op
    %columns_attr = pdl.attribute = 1 : index
    %columns_op = pdl.operation "arith.constant" {"value" = %columns_attr} -> (%index : !pdl.type)
    %columns = pdl.result 0 of %columns_op
    %with_relu_attr = pdl.attribute = false
    %with_relu_op = pdl.operation "arith.constant" {"value" = %with_relu_attr} -> (%i1 : !pdl.type)
    %with_relu = pdl.result 0 of %with_relu_op

    %m_op = pdl.operation "tensor.dim"(%x, %rows : !pdl.value, !pdl.value) -> (%index : !pdl.type)
    %m = pdl.result 0 of %m_op
    %m32_op = pdl.operation "arith.index_cast"(%m : !pdl.value) -> (%i32 : !pdl.type)
    %m32 = pdl.result 0 of %m32_op
    %n_op = pdl.operation "tensor.dim"(%w, %columns : !pdl.value, !pdl.value) -> (%index : !pdl.type)
    %n = pdl.result 0 of %n_op
    %n32_op = pdl.operation "arith.index_cast"(%n : !pdl.value) -> (%i32 : !pdl.type)
    %n32 = pdl.result 0 of %n32_op
    %k_op = pdl.operation "tensor.dim"(%x, %columns : !pdl.value, !pdl.value) -> (%index : !pdl.type)
    %k = pdl.result 0 of %k_op
    %k32_op = pdl.operation "arith.index_cast"(%k : !pdl.value) -> (%i32 : !pdl.type)
    %k32 = pdl.result 0 of %k32_op

    %function = pdl.attribute = "mlp_external"
    %inputs = pdl.range %x, %w : !pdl.value, !pdl.value
    %results = pdl.results of %matmul
    %sizes = pdl.range %m, %n : !pdl.value, !pdl.value
    %scalars = pdl.range %m32, %n32, %k32, %with_relu : !pdl.value, !pdl.value, !pdl.value, !pdl.value
    pdl.apply_native_rewrite "rewriteAsFlowDispatch"(%matmul, %function, %inputs, %results, %sizes, %scalars
        : !pdl.operation, !pdl.attribute, !pdl.range<value>, !pdl.range<value>, !pdl.range<value>, !pdl.range<value>)
  }
}
