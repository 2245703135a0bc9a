"""What a call, an allocation, an upload and a read-back cost on Vulkan, beside the stock bindings' ways."""

import numpy as np
from iree import runtime as rt

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import Out, Tensor, f32

N = gr.dims("N")
MODEL = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = math.sin %x : tensor<?xf32>
  return %y : tensor<?xf32>
}"""
PAGE = 1024  # elements


@gr.kernel
def touch(x: Tensor[f32, N], y: Out[f32, N]) -> None:
    """One element of each page, so that the time is the runtime's."""
    for page in gl.parallel(gr.cdiv(N, PAGE)):
        y[page * PAGE] = x[page * PAGE]


def costs(module: gr.Module, elements: int) -> dict[str, float]:
    given = module.to_device(x := np.ones(elements, np.float32))
    device = given._device.hal
    allocator, usage = device.allocator, rt.BufferUsage.DEFAULT
    held = []  # a result that is held cannot be used again
    buffer = allocator.allocate_buffer_copy(rt.MemoryType.DEVICE_LOCAL, usage, device, x)

    def stock_read() -> np.ndarray:
        memory, done = rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE, device.create_semaphore(0)
        staging = allocator.allocate_buffer(memory, rt.BufferUsage.TRANSFER | rt.BufferUsage.MAPPING_SCOPED, x.nbytes)
        device.queue_copy(buffer, staging, [], [(done, 1)])
        done.wait(1)
        return staging.map().asarray(x.shape, x.dtype)

    def fresh() -> None:
        held[:] = [module.main.on_device(given)]
        held[0]._on_release = None

    engines = {
        "call, NumPy in and out": lambda: module(x),
        "call, on the device": lambda: module.main.on_device(given),
        "the same, with a fresh result": fresh,
        "upload": lambda: module.to_device(x),
        "upload, stock": lambda: allocator.allocate_buffer_copy(rt.MemoryType.DEVICE_LOCAL, usage, device, x),
        "read-back": given.numpy,
        "read-back, in one piece": stock_read,
    }
    return gr.in_turns(engines, rounds=2, seconds=0.03)


def main() -> None:
    rule = gr.rewrite(root="math.sin")(lambda op, rw: rw.replace(op, touch(op.operand)))
    module = gr.compile(MODEL, rules=rule, target="vulkan")
    columns = {"16 B": costs(module, 4), "4 MB": costs(module, 1 << 20), "100 MB": costs(module, 25 << 20)}
    print(f"{gr.devices()[1].name}\n\n| ms | {' | '.join(columns)} |\n{'|---' * 4}|")
    for name in columns["16 B"]:
        print(f"| {name} | {' | '.join(f'{column[name]:.3g}' for column in columns.values())} |")


if __name__ == "__main__":
    main()
