"""Runs a hand-written kernel body on tensors that IREE has packed into shared buffers."""

import numpy as np

import iree_graft as gr

FILL = -7  # what the output holds where the kernel writes nothing


def module_text(body, target, sizes, element="i32"):
    """The kernel runs twice, on `x + x` and on `x + x + x`, and its results are joined.

    So its source and its destination each lie once at the start of a buffer and once further in.
    """
    source, output = (f"tensor<{size}x{element}>" for size in sizes[::2])
    numbers = f"tensor<{sizes[1]}xi32>"
    workgroup = " workgroup_size = [1, 1, 1]" if target == "vulkan" else ""
    call = f"({source}, {numbers}, {output}) -> %blank"
    return f"""
!numbers = memref<{sizes[1]}xi32>
stream.executable private @kernel {{
  stream.executable.export public @run workgroups() -> (index, index, index) {{
    %one = arith.constant 1 : index
    stream.return %one, %one, %one : index, index, index
  }}
  builtin.module {{
    func.func @run(%source: !stream.binding, %number_binding: !stream.binding, %output: !stream.binding) attributes {{
        translation_info = #iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline{workgroup}>}} {{
      %zero = arith.constant 0 : index
      %numbers = stream.binding.subspan %number_binding[%zero] : !stream.binding -> !numbers
      {body}
      return
    }}
  }}
}}
func.func @main(%x: {source}, %numbers: {numbers}) -> tensor<{2 * sizes[2]}x{element}> {{
  %twice = arith.addi %x, %x : {source}
  %thrice = arith.addi %twice, %x : {source}
  %blank = arith.constant dense<{FILL}> : {output}
  %a = flow.dispatch @kernel::@run(%twice, %numbers, %blank) : {call}
  %b = flow.dispatch @kernel::@run(%thrice, %numbers, %blank) : {call}
  %both = tensor.concat dim(0) %a, %b : ({output}, {output}) -> tensor<{2 * sizes[2]}x{element}>
  return %both : tensor<{2 * sizes[2]}x{element}>
}}
"""


def run(writer, target, source, output_size, *, flatten=False):
    """The two outputs, for the sources `2 * source` and `3 * source`. Every buffer must have been flattened."""
    sizes = source.size, len(writer.numbers), output_size
    text = module_text("\n      ".join(writer.lines), target, sizes, f"i{8 * source.itemsize}")
    module = gr.compile(text, rules=[], target=target, flatten=flatten)
    assert module.report.notes == []
    return np.asarray(module.main(source, np.array(writer.numbers, np.int32))).reshape(2, output_size)
