// Rules take their place among the flags: here the factor is 2 only after folding.
// RUN: graft-opt %s --canonicalize --graft-rules=%S/Inputs/rules.py | filecheck %s --check-prefix=AFTER
// RUN: graft-opt %s --graft-rules %S/Inputs/rules.py --canonicalize | filecheck %s --check-prefix=BEFORE

// In a pipeline they run first, unless it says where.
// RUN: graft-opt %s --graft-rules=%S/Inputs/rules.py --pass-pipeline='builtin.module(canonicalize)' | filecheck %s --check-prefix=BEFORE
// RUN: graft-opt %s --graft-rules=%S/Inputs/rules.py --pass-pipeline='builtin.module(canonicalize,graft-rules)' | filecheck %s --check-prefix=AFTER
// RUN: graft-opt %s --pass-pipeline='builtin.module(func.func(canonicalize,graft-rules{rules=%S/Inputs/rules.py}))' | filecheck %s --check-prefix=AFTER

// RUN: not graft-opt %s --graft-rules=%S/Inputs/rules.py --graft-require=double_by_adding --graft-report=%t.json 2>&1 | filecheck %s --check-prefix=REQUIRE
// RUN: filecheck %s --check-prefix=REPORT < %t.json

// BEFORE: math.absf %arg0
// BEFORE: arith.mulf
// AFTER: %[[ABS:.+]] = math.absf %arg0
// AFTER: arith.addf %[[ABS]], %[[ABS]]
// REQUIRE: error: the required rule 'double_by_adding' did not match
// REPORT: "name": "abs_of_neg"
// REPORT: "matches": 1
func.func @main(%x: f32) -> f32 {
  %one = arith.constant 1.0 : f32
  %two = arith.addf %one, %one : f32
  %negated = arith.negf %x : f32
  %magnitude = math.absf %negated : f32
  %result = arith.mulf %magnitude, %two : f32
  return %result : f32
}
