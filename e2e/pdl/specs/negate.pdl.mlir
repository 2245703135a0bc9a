// A negation that is tagged with its number of elements goes to `negate`.
pdl.pattern : benefit(1) {
  %input = pdl.operand
  %type = pdl.type
  %elements = pdl.attribute
  %negation = pdl.operation "arith.negf"(%input : !pdl.value) {"elements" = %elements} -> (%type : !pdl.type)
  pdl.rewrite %negation {
    %count_op = pdl.operation "arith.constant" {"value" = %elements}
    %name = pdl.attribute = "negate"
    %inputs = pdl.range %input : !pdl.value
    %results = pdl.results of %negation
    %sizes = pdl.range : !pdl.range<value>
    %count = pdl.results of %count_op
    pdl.apply_native_rewrite "rewriteAsFlowDispatch"(%negation, %name, %inputs, %results, %sizes, %count
        : !pdl.operation, !pdl.attribute, !pdl.range<value>, !pdl.range<value>, !pdl.range<value>, !pdl.range<value>)
  }
}
