// RUN: graft-opt %s --split-input-file --verify-diagnostics --graft-flatten-memref-subspan | filecheck %s

// Unverified, diagnostics name the file's own lines, and the pieces after a failure still run.
// RUN: not graft-opt %s --split-input-file --graft-flatten-memref-subspan 2> %t | filecheck %s
// RUN: filecheck %s --check-prefix=CONSOLE < %t

// RUN: not graft-opt %S/Inputs/wrong_expectations.mlir --verify-diagnostics --graft-flatten-memref-subspan 2>&1 | filecheck %s --check-prefix=WRONG
// WRONG: wrong_expectations.mlir:3:8: error: unexpected remark: memref<2x2xf32> is not flattened
// WRONG: wrong_expectations.mlir:2: error: expected error "never said" was not produced
// RUN: not graft-opt %S/Inputs/wrong_expectations.mlir --verify-diagnostics=only-expected --graft-flatten-memref-subspan 2>&1 | filecheck %s --check-prefix=ONLY
// ONLY-NOT: unexpected
// ONLY: was not produced

// expected-note @below {{prior use here}}
func.func @does_not_parse(%x: f32) -> i32 {
  return %x : i32 // expected-error {{expects different type than prior uses}}
}

// -----

// CONSOLE: diagnostics.mlir:24:8: remark: memref<2x2xf32> is not flattened
// CHECK: func @remark
func.func @remark() -> memref<2x2xf32> {
  %m = memref.alloc() : memref<2x2xf32>
  // expected-remark-re @above {{memref<{{[0-9x]+}}f32> is not flattened}}
  return %m : memref<2x2xf32>
}

// -----

// Our op does not open the door to every unknown op.
func.func @unknown(%m: memref<f32>) {
  %a:2 = "codegen.extract_strided_metadata"(%m) : (memref<f32>) -> (memref<f32>, index)
  "codegen.other"() : () -> ()
  // expected-error @-1 {{'codegen.other' needs --allow-unregistered-dialect}}
  return
}
