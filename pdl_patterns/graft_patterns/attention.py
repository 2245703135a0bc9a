"""Attention as one dispatch, with no matrix of scores in memory.

Before:  y = softmax(scale * q @ k.T + bias) @ v      and the transposes that split and join the heads
After:   y = attend(q, k, v, ...)                     on q, k and v where their projections left them
"""

import numpy as np

import iree_graft as gr
from graft_patterns import definitions
from iree_graft.ops import Array


@definitions.attention.replace_with
def attention(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None,
    keep: Array | None,
    causal: bool,
    zero_nan: bool,
    scale: float,
    rw: gr.Rewriter,
) -> Array:
    from graft_patterns import attention_cpu, attention_vulkan  # not before a match: every compile loads this file

    rw.require(0 not in (*q.shape, *v.shape), "an operand is empty")
    if any(mask is not None and _is_causal(mask) for mask in (bias, keep)):
        bias, keep, causal = None, None, True
    attend = attention_vulkan.attend if rw.target.is_gpu else attention_cpu.attend
    return attend(q, k, v, scale, bias, keep, causal, zero_nan, rw.target)


def _is_causal(mask: Array) -> bool:
    """Whether it is a constant that hides just the later keys. The kernels then skip those."""
    if not mask.is_constant or (values := mask.value) is None:
        return False
    values = values[tuple(slice(None) if stride else slice(1) for stride in values.strides[:3])]
    earlier = np.tri(*values.shape[3:], dtype=np.bool_)
    if values.dtype == bool:
        return bool((values == earlier).all())
    return bool(np.where(earlier, values == 0, values.astype(np.float32) <= np.finfo(np.float32).min).all())


RULES = (attention,)
