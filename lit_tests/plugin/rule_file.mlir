// RUN: iree-compile --iree-load-plugin=%plugin --graft-rules=%S/../../examples/rule.py \
// RUN:   --graft-report=%t.json --compile-to=input --split-input-file %s | filecheck %s
// RUN: filecheck %s --check-prefix=REPORT < %t.json

// CHECK-LABEL: @matches
// CHECK-NEXT: math.absf %arg0
// REPORT: "name": "abs_of_neg"
// REPORT: "matches": 1
func.func @matches(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = arith.negf %x : tensor<4xf32>
  %1 = math.absf %0 : tensor<4xf32>
  return %1 : tensor<4xf32>
}

// -----

// CHECK-LABEL: @does_not
// CHECK-NEXT: math.exp
// CHECK-NEXT: math.absf
// REPORT: "reason": "an operand comes from math.exp, not from arith.negf"
func.func @does_not(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = math.exp %x : tensor<4xf32>
  %1 = math.absf %0 : tensor<4xf32>
  return %1 : tensor<4xf32>
}
