// exp(a) * exp(b) = exp(a + b)
pdl.pattern @product_of_exps : benefit(1) {
  %type = pdl.type
  %a = pdl.operand
  %b = pdl.operand
  %exp_a = pdl.operation "math.exp"(%a : !pdl.value) -> (%type : !pdl.type)
  %exp_b = pdl.operation "math.exp"(%b : !pdl.value) -> (%type : !pdl.type)
  %left = pdl.result 0 of %exp_a
  %right = pdl.result 0 of %exp_b
  %product = pdl.operation "arith.mulf"(%left, %right : !pdl.value, !pdl.value) -> (%type : !pdl.type)
  pdl.rewrite %product {
    %add = pdl.operation "arith.addf"(%a, %b : !pdl.value, !pdl.value)
    %sum = pdl.result 0 of %add
    %exp = pdl.operation "math.exp"(%sum : !pdl.value)
    pdl.replace %product with %exp
  }
}

// An op that cannot infer its result type takes that of the op it replaces.
pdl.pattern @widen_once : benefit(1) {
  %x = pdl.operand
  %middle = pdl.type
  %wide = pdl.type
  %first = pdl.operation "arith.extf"(%x : !pdl.value) -> (%middle : !pdl.type)
  %value = pdl.result 0 of %first
  %second = pdl.operation "arith.extf"(%value : !pdl.value) -> (%wide : !pdl.type)
  pdl.rewrite %second {
    %direct = pdl.operation "arith.extf"(%x : !pdl.value)
    pdl.replace %second with %direct
  }
}
