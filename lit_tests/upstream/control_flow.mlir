// The rule makes the mode a constant. Upstream's canonicalization then removes the branches not taken.
// RUN: graft-opt %s --graft-rules=%S/Inputs/rules.py:pin_mode --canonicalize --symbol-dce > %t
// RUN: filecheck %s < %t
// RUN: not grep -F -e settings %t

func.func private @settings.mode() -> i32
func.func private @settings.fallback(tensor<4xf32>) -> tensor<4xf32>

// CHECK-LABEL: func @pinned_if
//  CHECK-NEXT:   %[[Y:.+]] = arith.mulf %arg0, %arg0
//  CHECK-NEXT:   return %[[Y]]
func.func @pinned_if(%x: tensor<4xf32>) -> tensor<4xf32> {
  %two = arith.constant 2 : i32
  %mode = call @settings.mode() : () -> i32
  %is_two = arith.cmpi eq, %mode, %two : i32
  %y = scf.if %is_two -> tensor<4xf32> {
    %square = arith.mulf %x, %x : tensor<4xf32>
    scf.yield %square : tensor<4xf32>
  } else {
    %other = func.call @settings.fallback(%x) : (tensor<4xf32>) -> tensor<4xf32>
    scf.yield %other : tensor<4xf32>
  }
  return %y : tensor<4xf32>
}

// CHECK-LABEL: func @pinned_switch
//  CHECK-NEXT:   %[[Y:.+]] = arith.addf %arg0, %arg0
//  CHECK-NEXT:   return %[[Y]]
func.func @pinned_switch(%x: tensor<4xf32>) -> tensor<4xf32> {
  %mode = call @settings.mode() : () -> i32
  cf.switch %mode : i32, [default: ^fallback, 1: ^done(%x : tensor<4xf32>), 2: ^double]
^double:
  %twice = arith.addf %x, %x : tensor<4xf32>
  cf.br ^done(%twice : tensor<4xf32>)
^fallback:
  %other = call @settings.fallback(%x) : (tensor<4xf32>) -> tensor<4xf32>
  cf.br ^done(%other : tensor<4xf32>)
^done(%y: tensor<4xf32>):
  return %y : tensor<4xf32>
}

// A switch on a run-time value stays, without the case that does what the default does.
// CHECK-LABEL: func @open_switch
//       CHECK:   cf.switch
//  CHECK-NEXT:     default:
//  CHECK-NEXT:     1:
//  CHECK-NEXT:   ]
func.func @open_switch(%x: tensor<4xf32>, %selector: tensor<i32>) -> tensor<4xf32> {
  %which = tensor.extract %selector[] : tensor<i32>
  cf.switch %which : i32, [default: ^done(%x : tensor<4xf32>), 0: ^done(%x : tensor<4xf32>), 1: ^negate]
^negate:
  %negated = arith.negf %x : tensor<4xf32>
  cf.br ^done(%negated : tensor<4xf32>)
^done(%y: tensor<4xf32>):
  return %y : tensor<4xf32>
}
