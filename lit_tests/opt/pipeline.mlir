// Our passes run where the pipeline nests them, and nowhere else.
// RUN: graft-opt %s --pass-pipeline='builtin.module(func.func(graft-flatten-memref-subspan))' | filecheck %s --check-prefix=OUTER
// RUN: graft-opt %s -p 'builtin.module( builtin.module(func.func(cse, graft-flatten-memref-subspan{packed-i1=false}, canonicalize{max-iterations=3}) ) )' \
// RUN:   | filecheck %s --check-prefix=INNER
// RUN: graft-opt %s --pass-pipeline='any(any(any(graft-flatten-memref-subspan)))' | filecheck %s --check-prefix=INNER

// Flags run in the order given. Upstream's function passes are nested for them.
// RUN: graft-opt %s --affine-loop-tile=tile-size=2 --lower-affine --graft-flatten-memref-subspan | filecheck %s --check-prefix=BOTH
// RUN: graft-opt %s --graft-flatten-memref-subspan --lower-affine 2>&1 | filecheck %s --check-prefix=TOO-EARLY

// RUN: graft-opt %s --cse --graft-lower-codegen --affine-loop-tile --dump-pass-pipeline -o /dev/null 2>&1 | filecheck %s --check-prefix=DUMP
// DUMP: builtin.module(cse,graft-lower-codegen,func.func(affine-loop-tile))

// The plugin flag makes iree-opt the same tool.
// RUN: iree-opt --iree-load-plugin=%plugin %s --lower-affine --graft-flatten-memref-subspan | filecheck %s --check-prefix=BOTH
// RUN: env IREE_LOAD_PLUGINS=%plugin iree-opt --lower-affine --graft-flatten-memref-subspan < %s | filecheck %s --check-prefix=BOTH

// OUTER: memref.alloca() : memref<6xf32>
// OUTER: memref.alloca() : memref<4x5xf32>
// INNER: memref.alloca() : memref<2x3xf32>
// INNER: memref.alloca() : memref<20xf32>
// BOTH: memref.alloca() : memref<6xf32>
// BOTH: memref.alloca() : memref<20xf32>
// BOTH: memref.alloca() : memref<56xf32>
// TOO-EARLY: remark: memref<7x8xf32> is not flattened: 'affine.store' needs it in its shape

func.func @outer(%i: index) -> f32 {
  %m = memref.alloca() : memref<2x3xf32>
  %x = memref.load %m[%i, %i] : memref<2x3xf32>
  return %x : f32
}

module @nested {
  func.func @inner(%i: index) -> f32 {
    %m = memref.alloca() : memref<4x5xf32>
    %x = memref.load %m[%i, %i] : memref<4x5xf32>
    return %x : f32
  }
  func.func @loop(%x: f32) {
    %m = memref.alloca() : memref<7x8xf32>
    affine.for %i = 0 to 6 {
      affine.store %x, %m[%i, %i] : memref<7x8xf32>
    }
    return
  }
}
