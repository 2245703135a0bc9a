"""The kernel language: what a `@kernel` function can call, beside Python itself."""

from typing import TYPE_CHECKING

from iree_graft._lazy import export_lazily

if TYPE_CHECKING:
    from iree_graft._dims import cdiv as cdiv
    from iree_graft.language._arrays import scratch as scratch
    from iree_graft.language._arrays import shared as shared
    from iree_graft.language._arrays import view as view
    from iree_graft.language._context import target as target
    from iree_graft.language._gpu import *  # noqa: F403
    from iree_graft.language._loops import grid as grid
    from iree_graft.language._loops import parallel as parallel
    from iree_graft.language._loops import unroll as unroll
    from iree_graft.language._math import *  # noqa: F403
    from iree_graft.language._matrices import *  # noqa: F403
    from iree_graft.language._narrow import bitcast as bitcast
    from iree_graft.language._values import cast as cast
    from iree_graft.language._vectors import *  # noqa: F403

# Names load on first use: a rule pack imports this module even where none of its kernels is compiled.
_HOMES = {
    "_dims": "cdiv",
    "language._arrays": "scratch shared view",
    "language._context": "target",
    "language._gpu": "thread_id barrier lane_id subgroup_id subgroup_size subgroup_count "
    "subgroup_sum subgroup_max subgroup_min shuffle",
    "language._loops": "grid parallel unroll",
    "language._math": "exp exp2 expm1 log log2 log1p sqrt rsqrt sin cos atan tanh erf floor ceil rint "
    "native_exp where isnan isinf isfinite minimum maximum fma",
    "language._matrices": "matrix_zeros matrix_load matrix_fma matrix_store",
    "language._narrow": "bitcast",
    "language._values": "cast",
    "language._vectors": "full vector pick iota load store prefetch reduce_sum reduce_max reduce_min",
}
export_lazily(globals(), _HOMES)
