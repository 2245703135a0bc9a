"""Threads, barriers and subgroups. A CPU workgroup is one thread, which is a subgroup of one."""

from typing import Any

from iree.compiler import ir

from iree_graft._types import i32, index
from iree_graft.language import _context
from iree_graft.language._arrays import require_grid
from iree_graft.language._context import Mistake
from iree_graft.language._values import Value, cast, create, unify


def _on_gpu(name: str, feature: str = "") -> bool:
    require_grid(name)
    target = _context.current().target
    if target.is_gpu and feature and feature not in target.features:
        raise Mistake(f"gl.{name} needs subgroup {feature}, which the target '{target.arch}' does not promise")
    return target.is_gpu


def local_id() -> Value:
    from iree.compiler.dialects import gpu

    return Value.size(gpu.thread_id("x"))


def thread_id() -> Any:
    """This thread's number in its workgroup."""
    return local_id() if _on_gpu("thread_id") else 0


def barrier() -> None:
    """Wait for all the workgroup's threads, and see their writes to workgroup memory. All must reach it."""
    if _on_gpu("barrier"):
        from iree.compiler.dialects import gpu

        gpu.barrier()


def _query(name: str, op: str, on_cpu: int) -> Any:
    # A target that promises no subgroup operations has a made-up size, which IREE would fold in.
    return Value.size(create(op, index.mlir, ())) if _on_gpu(name, "shuffle") else on_cpu


def subgroup_size() -> Any:
    """The threads in a subgroup. On a GPU it is a run-time value, since the device may have a choice."""
    return _query("subgroup_size", "gpu.subgroup_size", 1)


def subgroup_count() -> Any:
    """The subgroups in this workgroup. A driver may launch some that are not full."""
    return _query("subgroup_count", "gpu.num_subgroups", 1)


def subgroup_id() -> Any:
    """This thread's subgroup's number in its workgroup."""
    return _query("subgroup_id", "gpu.subgroup_id", 0)


def lane_id() -> Any:
    """This thread's number in its subgroup."""
    return _query("lane_id", "gpu.lane_id", 0)


def _widened(value: Any) -> tuple[Value, Any]:
    """The value at a type that every device's subgroups handle, and its own type."""
    (value,) = unify(value, at_least=i32)
    return cast(value, i32 if value.dtype is index else value.dtype.carrier), value.dtype


def _subgroup_reduce(name: str, value: Any, kinds: tuple[str, str, str]) -> Any:
    if not _on_gpu(name, "arithmetic"):
        return value
    from iree.compiler.dialects import gpu

    wide, dtype = _widened(value)
    kind = kinds[0 if dtype.is_float else 1 if wide.dtype.is_signed else 2]
    return cast(Value([gpu.subgroup_reduce(part, kind) for part in wide.parts], wide.dtype, wide.width), dtype)


def subgroup_sum(value: Any) -> Any:
    """The sum over the subgroup's threads, in each of them."""
    return _subgroup_reduce("subgroup_sum", value, ("add", "add", "add"))


def subgroup_max(value: Any) -> Any:
    """The largest value among the subgroup's threads. NaNs are passed over."""
    return _subgroup_reduce("subgroup_max", value, ("maxnumf", "maxsi", "maxui"))


def subgroup_min(value: Any) -> Any:
    """The smallest value among the subgroup's threads. NaNs are passed over."""
    return _subgroup_reduce("subgroup_min", value, ("minnumf", "minsi", "minui"))


def shuffle(value: Any, lane: Any) -> Any:
    """The value as the subgroup's thread of that `lane_id` has it."""
    if not _on_gpu("shuffle", "shuffle"):
        return value
    wide, dtype = _widened(value)
    # gpu.shuffle does not compile where the device has a choice of subgroup sizes.
    source, scope = cast(lane, i32).scalar, {"execution_scope": ir.Attribute.parse("#spirv.scope<Subgroup>")}
    parts = [create("spirv.GroupNonUniformShuffle", part.type, [part, source], scope) for part in wide.parts]
    return cast(Value(parts, wide.dtype, wide.width), dtype)
