"""Executables that a user wrote get right offsets with no option, also where stock IREE's are wrong."""

import subprocess

import harness
import numpy as np
import pytest
from iree.compiler import ir
from random_views import Writer

import iree_graft as gr

ROTATE = """
void rotate(const {c} *source, long from, {c} *target, long to) {{
  for (int i = 0; i < 6; i++) target[to + i] = source[from + (i + 1) % 6];
}}
"""


def three_calls(element, body, *, declarations="", target="cpu", count=6, convert=("trunci", "extui")):
    """Calls a kernel on its own result, so that IREE packs the tensors between the calls into one buffer."""
    tensor, words = f"tensor<{count}x{element}>", f"tensor<{count}xi32>"
    workgroup = " workgroup_size = [1, 1, 1]" if target == "vulkan" else ""
    return f"""
stream.executable private @kernel {{
  stream.executable.export public @run workgroups() -> (index, index, index) {{
    %one = arith.constant 1 : index
    stream.return %one, %one, %one : index, index, index
  }}
  builtin.module {{
    {declarations}
    func.func @run(%source: !stream.binding, %target: !stream.binding) attributes {{
        translation_info = #iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline{workgroup}>}} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %count = arith.constant {count} : index
      %s = stream.binding.subspan %source[%c0] : !stream.binding -> memref<{count}x{element}>
      %t = stream.binding.subspan %target[%c0] : !stream.binding -> memref<{count}x{element}>
      {body}
      return
    }}
  }}
}}
func.func @main(%x: {words}) -> {words} {{
  %a = arith.{convert[0]} %x : {words} to {tensor}
  %b = flow.dispatch @kernel::@run(%a) : ({tensor}) -> {tensor}
  %c = flow.dispatch @kernel::@run(%b) : ({tensor}) -> {tensor}
  %d = flow.dispatch @kernel::@run(%c) : ({tensor}) -> {tensor}
  %y = arith.{convert[1]} %d : {tensor} to {words}
  return %y : {words}
}}
"""


def metadata(op, element, count=6):
    types = f"memref<{count}x{element}> -> memref<{element}>, index, index, index"
    return "\n".join(f"%{name}m:4 = {op}.extract_strided_metadata %{name} : {types}" for name in "st")


@pytest.mark.parametrize(
    ("op", "element", "c", "convert"),
    [
        ("memref", "f32", "float", ("sitofp", "fptosi")),
        ("memref", "i16", "short", ("trunci", "extui")),
        ("iree_codegen", "i1", "char", ("trunci", "extui")),
    ],
)
def test_a_c_function_gets_pointers_and_offsets(op, element, c, convert, tmp_path):
    source, object_file = tmp_path / "rotate.c", tmp_path / "rotate.o"
    source.write_text(ROTATE.format(c=c))
    subprocess.run(["cc", "-c", "-O1", "-fPIC", "-ffreestanding", source, "-o", object_file], check=True)
    signature = f"(memref<{element}>, index, memref<{element}>, index)"
    text = three_calls(
        element,
        f"{metadata(op, element)}\nfunc.call @rotate(%sm#0, %sm#1, %tm#0, %tm#1) : {signature} -> ()",
        declarations=f"func.func private @rotate{signature} attributes {{hal.import.static, llvm.bareptr = true}}",
        convert=convert,
    )

    @gr.ir_pass(on="hal.executable.variant", phase="executable-sources")
    def link(variant):
        objects = f'[#hal.executable.object<{{path = "{object_file}"}}>]'
        variant.attributes["objects"] = ir.Attribute.parse(objects)

    x = np.array([1, 1, 0, 1, 0, 0] if element == "i1" else [3, 1, 4, 15, 9, 2], np.int32)
    np.testing.assert_array_equal(gr.compile(text, rules=[link]).main(x), np.roll(x, -3))


def rotation(element, count, source="%sm#0"):
    view = f"memref<{count}x{element}, strided<[1], offset: ?>>"
    shape = f"sizes: [{count}], strides: [1]"
    source_type = f"memref<{count}x{element}>" if source == "%s" else f"memref<{element}>"
    return f"""{metadata("memref", element, count)}
      %from = memref.reinterpret_cast {source} to offset: [%sm#1], {shape} : {source_type} to {view}
      %to = memref.reinterpret_cast %tm#0 to offset: [%tm#1], {shape} : memref<{element}> to {view}
      scf.for %i = %c0 to %count step %c1 {{
        %next = affine.apply affine_map<(i) -> ((i + 1) mod {count})>(%i)
        %value = memref.load %from[%next] : {view}
        memref.store %value, %to[%i] : {view}
      }}"""


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_narrow_elements(bits, target):
    x = np.random.default_rng(bits).integers(0, 2**bits, 16, dtype=np.int32)
    text = three_calls(f"i{bits}", rotation(f"i{bits}", 16), target=target, count=16)
    np.testing.assert_array_equal(gr.compile(text, rules=[], target=target).main(x), np.roll(x, -3))


def test_an_extracted_offset_on_the_binding_itself_counts_once(target):
    x = np.arange(6, dtype=np.int32)
    text = three_calls("f32", rotation("f32", 6, source="%s"), target=target, convert=("sitofp", "fptosi"))
    np.testing.assert_array_equal(gr.compile(text, rules=[], target=target).main(x), np.roll(x, -3))


@pytest.mark.parametrize(("width", "expected"), [(1, [0, 7, 14, 21]), (7, [0, 1, 2, 3])])
def test_a_collapsed_block_that_is_one_column_at_run_time(width, expected, target):
    writer = Writer(0)
    block, line = "memref<4x?xi32, strided<[7, 1]>>", "memref<?xi32, strided<[?]>>"
    view = "memref<?xi32, strided<[?], offset: ?>>"
    writer.lines.append(f"""
      %matrix = stream.binding.subspan %source[%zero] : !stream.binding -> memref<4x7xi32>
      %out = stream.binding.subspan %output[%zero] : !stream.binding -> memref<4xi32>
      %block = memref.subview %matrix[0, 0] [4, {writer.unknown(width)}] [1, 1] : memref<4x7xi32> to {block}
      %line = memref.collapse_shape %block [[0, 1]] : {block} into {line}
      %m:4 = iree_codegen.extract_strided_metadata %line : {line} -> memref<i32>, index, index, index
      %view = memref.reinterpret_cast %m#0 to offset: [%m#1], sizes: [%m#2], strides: [%m#3] : memref<i32> to {view}
      affine.for %i = 0 to 4 {{
        %value = memref.load %view[%i] : {view}
        affine.store %value, %out[%i] : memref<4xi32>
      }}""")
    result = harness.run(writer, target, np.arange(28, dtype=np.int32), 4)
    np.testing.assert_array_equal(result, np.outer([2, 3], expected))


def test_globals_and_linalg_beside_the_op():
    table = np.array([[5, 6, 7], [8, 9, 10]], np.int32)
    view = "memref<2x3xf32, strided<[3, 1], offset: ?>>"
    body = f"""{metadata("memref", "f32")}
      %from = memref.reinterpret_cast %sm#0 to offset: [%sm#1], sizes: [2, 3], strides: [3, 1] : memref<f32> to {view}
      %to = memref.expand_shape %t [[0, 1]] output_shape [2, 3] : memref<6xf32> into memref<2x3xf32>
      %table = memref.get_global @table : memref<2x3xf32>
      linalg.generic {{iterator_types = ["parallel", "parallel"], indexing_maps = [
          affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>]}}
          ins(%from, %table : {view}, memref<2x3xf32>) outs(%to : memref<2x3xf32>) {{
      ^bb0(%a: f32, %b: f32, %out: f32):
        %sum = arith.addf %a, %b : f32
        linalg.yield %sum : f32
      }}"""
    declaration = f'memref.global "private" constant @table : memref<2x3xf32> = dense<{table.astype(float).tolist()}>'
    module = gr.compile(three_calls("f32", body, declarations=declaration, convert=("sitofp", "fptosi")), rules=[])
    x = np.arange(6, dtype=np.int32)
    assert module.report.notes == []
    np.testing.assert_array_equal(module.main(x), x + 3 * table.ravel())


def test_a_buffer_left_whole_is_reported_and_still_right():
    view = "memref<6xf32, strided<[1], offset: ?>>"
    helper = f"""func.func private @first(%m: {view}) -> f32 attributes {{no_inline}} {{
      %c0 = arith.constant 0 : index
      %value = memref.load %m[%c0] : {view}
      return %value : f32
    }}"""
    body = f"""{rotation("f32", 6)}
      %first = func.call @first(%from) : ({view}) -> f32
      memref.store %first, %to[%c0] : {view}"""
    module = gr.compile(three_calls("f32", body, declarations=helper, convert=("sitofp", "fptosi")), rules=[])
    assert len(module.report.notes) == 1
    assert "is not flattened: 'func.call' needs it in its shape" in module.report.notes[0]
    np.testing.assert_array_equal(module.main(np.arange(10, 16, dtype=np.int32)), [10, 14, 15, 10, 10, 10])


def test_booleans_that_cannot_be_flattened_are_an_error():
    declaration = "func.func private @peek(memref<6xi1>) attributes {hal.import.static, llvm.bareptr = true}"
    body = f"{rotation('i1', 6)}\nfunc.call @peek(%s) : (memref<6xi1>) -> ()\n%bit = memref.load %s[%c0] : memref<6xi1>"
    body += "\nmemref.store %bit, %t[%c0] : memref<6xi1>"
    with pytest.raises(gr.CompileError, match="needs it in its shape; so its elements would be misread"):
        gr.compile(three_calls("i1", body, declarations=declaration), rules=[])


def test_a_malformed_op_is_an_error_at_its_line():
    body = '%m:2 = "codegen.extract_strided_metadata"(%s) : (memref<6xi8>) -> (memref<i8>, index)'
    with pytest.raises(
        gr.CompileError, match=r"model\.mlir:16:\d+: .* must return \(memref<i8>, index, index, index\)"
    ):
        gr.compile(three_calls("i8", body), rules=[])
