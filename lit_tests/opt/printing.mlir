// RUN: graft-opt %s --cse --graft-flatten-memref-subspan --graft-lower-codegen --mlir-print-ir-after-all -o /dev/null 2>&1 | filecheck %s --check-prefix=ALL
// ALL: IR Dump After {{.*}}cse
// ALL: memref<2x3xf32>
// ALL: IR Dump After graft-flatten-memref-subspan
// ALL: memref<6xf32>
// ALL: IR Dump After graft-lower-codegen

// RUN: graft-opt %s --graft-lower-codegen --graft-flatten-memref-subspan --mlir-print-ir-after-all --mlir-print-ir-after-change -o /dev/null 2>&1 \
// RUN:   | filecheck %s --check-prefix=CHANGE
// CHANGE-NOT: graft-lower-codegen
// CHANGE: IR Dump After graft-flatten-memref-subspan

// RUN: graft-opt %s --pass-pipeline='builtin.module(func.func(graft-lower-codegen,graft-flatten-memref-subspan,cse))' -o /dev/null \
// RUN:   --mlir-print-ir-before=graft-flatten-memref-subspan,cse --mlir-print-ir-module-scope --mlir-disable-threading 2>&1 | filecheck %s --check-prefix=NAMED
// NAMED-NOT: graft-lower-codegen
// NAMED: IR Dump Before graft-flatten-memref-subspan ('func.func' operation: @main)
// NAMED-NEXT: module {
// NAMED: IR Dump Before {{.*}}cse ('func.func' operation: @main)

func.func @main(%i: index) -> f32 {
  %m = memref.alloca() : memref<2x3xf32>
  %x = memref.load %m[%i, %i] : memref<2x3xf32>
  return %x : f32
}
