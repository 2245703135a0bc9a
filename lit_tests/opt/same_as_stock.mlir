// With a pass of ours that finds nothing to do, the output is iree-opt's, byte for byte.
// DEFINE: %{flags} =
// DEFINE: %{compare} = iree-opt %s %{flags} --canonicalize > %t.stock \
// DEFINE:   && graft-opt %s %{flags} --graft-lower-codegen --canonicalize -o %t.ours && cmp %t.stock %t.ours
// RUN: %{compare}
// REDEFINE: %{flags} = --split-input-file
// RUN: %{compare}
// REDEFINE: %{flags} = --mlir-print-debuginfo
// RUN: %{compare}
// REDEFINE: %{flags} = --mlir-print-op-generic --mlir-print-local-scope --mlir-elide-elementsattrs-if-larger=2
// RUN: %{compare}
// REDEFINE: %{flags} = --emit-bytecode
// RUN: %{compare}

// Bytecode comes in as well, and a run without anything of ours is iree-opt's own.
// RUN: graft-opt --graft-lower-codegen < %t.ours | filecheck %s
// RUN: iree-opt --iree-load-plugin=%plugin --verify-roundtrip -o %t.text < %t.ours && filecheck %s < %t.text

// CHECK: func @first
// CHECK: func @second
func.func @first(%i: index) -> (index, tensor<4xi32>) {
  %t = arith.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
  %j = affine.apply affine_map<(i) -> (i * 2)>(%i)
  return %j, %t : index, tensor<4xi32>
}

// -----

func.func @second() -> tensor<2xi8> {
  %t = arith.constant dense_resource<blob> : tensor<2xi8>
  return %t : tensor<2xi8>
}
{-# dialect_resources: { builtin: { blob: "0x010000000102" } } #-}
