// A spec does the same under graft-opt as under IREE's own pass.
// RUN: graft-opt %s --graft-rules=%S/Inputs/algebra.pdl.mlir | filecheck %s
// RUN: iree-opt %s --pass-pipeline='builtin.module(iree-preprocessing-apply-pdl-patterns{patterns-file=%S/Inputs/algebra.pdl.mlir})' | filecheck %s
// RUN: graft-opt %s --pass-pipeline='builtin.module(func.func(graft-rules{rules=%S/Inputs/algebra.pdl.mlir}))' | filecheck %s
// RUN: graft-opt %s --graft-rules=%S/Inputs/algebra.pdl.mlir:widen_once | filecheck %s --check-prefix=ONE

// CHECK-LABEL: @products
// CHECK-NEXT: %[[AB:.+]] = arith.addf %arg0, %arg1
// CHECK-NEXT: %[[ABC:.+]] = arith.addf %[[AB]], %arg2
// CHECK-NEXT: %[[EXP:.+]] = math.exp %[[ABC]]
// CHECK-NEXT: return %[[EXP]]
// ONE: arith.mulf
func.func @products(%a: f32, %b: f32, %c: f32) -> f32 {
  %ea = math.exp %a : f32
  %eb = math.exp %b : f32
  %ec = math.exp %c : f32
  %ab = arith.mulf %ea, %eb : f32
  %abc = arith.mulf %ab, %ec : f32
  return %abc : f32
}

// CHECK-LABEL: @widen
// CHECK-NEXT: arith.extf %arg0 : f16 to f64
// ONE: arith.extf %arg0 : f16 to f64
func.func @widen(%x: f16) -> f64 {
  %single = arith.extf %x : f16 to f32
  %double = arith.extf %single : f32 to f64
  return %double : f64
}
