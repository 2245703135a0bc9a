"""The op and the passes, used from Python without the plugin."""

import subprocess
import sys

import pytest
from iree.compiler import ir, passmanager
from iree.compiler.dialects import func

from graft_transforms import codegen
from graft_transforms.passes import add_pass


@pytest.fixture(autouse=True)
def context():
    with ir.Context(), ir.Location.unknown():
        yield


def function_of(type_text, body):
    module = ir.Module.create()
    with ir.InsertionPoint(module.body):
        func.FuncOp.from_py_func(ir.Type.parse(type_text), name="f")(body)
    return module


def test_the_builder_infers_its_results():
    def body(source):
        op = codegen.ExtractStridedMetadataOp(source)
        assert str(op.base_buffer.type) == "memref<f16, 3>"
        assert [op.offset, *op.sizes, *op.strides] == list(op.results[1:])
        assert (len(op.sizes), len(op.strides)) == (2, 2)
        return op.strides[0]

    module = function_of("memref<?x4xf16, strided<[?, 2], offset: 1>, 3>", body)
    assert module.operation.verify()
    codegen.verify(module.operation)


def test_the_builder_refuses_a_tensor():
    with pytest.raises(codegen.TransformError, match="needs a ranked memref with a strided layout, not tensor<4xf32>"):
        function_of("tensor<4xf32>", codegen.ExtractStridedMetadataOp)


def test_passes_share_a_pass_manager_with_upstreams():
    module = function_of("memref<3x5xf32>", lambda source: codegen.ExtractStridedMetadataOp(source).strides[0])
    manager = passmanager.PassManager("builtin.module")
    manager.add("cse")
    add_pass(manager, "graft-lower-codegen")
    manager.add("canonicalize")
    manager.run(module.operation)
    constant, _ = module.body.operations[0].entry_block
    assert constant.value.value == 5


def test_a_chain_deeper_than_pythons_stack():
    depth, type_ = 3 * sys.getrecursionlimit(), "memref<?xf32, strided<[1], offset: ?>>"
    lines = [f"func.func @f(%v0: {type_}, %n: index) -> index {{"]
    lines += [f"%v{i + 1} = memref.subview %v{i}[2] [%n] [1] : {type_} to {type_}" for i in range(depth)]
    lines += [f"%m:4 = memref.extract_strided_metadata %v{depth} : {type_} -> memref<f32>, index, index, index"]
    module = ir.Module.parse("\n".join([*lines, "return %m#1 : index }"]))
    manager = passmanager.PassManager("builtin.module")
    for name in ("graft-protect-offsets", "graft-expand-strided-metadata"):
        add_pass(manager, name)
    manager.run(module.operation)
    _, offset, _ = module.body.operations[0].entry_block
    assert str(offset.map.value) == f"()[s0] -> (s0 + {2 * depth})"


def test_the_transforms_do_not_import_the_plugin():
    script = "import sys, graft_transforms.passes, graft_transforms.executables; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "graft_transforms.lower_codegen" in modules
    assert not [name for name in modules if name.startswith(("iree_graft", "iree.compiler.dialects.linalg"))]
