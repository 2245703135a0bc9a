"""The mathematics that `fast` looks for, each written once. An axis may stand for several of a program's, or none."""

import math
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import iree_graft as gr
from iree_graft import Strided, Tensor, bf16, boolean, f16, f32, ops

if TYPE_CHECKING:  # a checker lets no TypeVar be passed as a value
    T: TypeAlias = Any
    U: TypeAlias = Any
    V: TypeAlias = Any
    X: TypeAlias = Any
else:
    T = TypeVar("T", f32, f16, bf16)
    U = TypeVar("U", f32, f16, bf16)  # what T is widened to, if it is
    V = TypeVar("V")  # any type that has an order
    X = TypeVar("X")  # of positions

A, B, C, D, E, F, G, H, K, L, N, R, S, W = gr.dims("A B C D E F G H K L N R S W")
KH, KW, OH, OW, SH, SW, DH, DW, TOP, BOTTOM, LEFT, RIGHT = gr.dims("KH KW OH OW SH SW DH DW TOP BOTTOM LEFT RIGHT")

_WINDOW: dict[str, Any] = {"stride": (SH, SW), "padding": ((TOP, BOTTOM), (LEFT, RIGHT)), "dilation": (DH, DW)}


@gr.pattern
def linear(x: Strided[T, B, R, K], w: Strided[T, B, K, N]) -> Tensor[U, B, R, N]:
    """B is 1 where one matrix serves all rows. A bias is a part of the epilogue."""
    return ops.widen(x, U) @ ops.widen(w, U)


@gr.pattern
def gelu(x: Tensor[T, N], approximate: bool) -> Tensor[T, N]:
    if approximate:
        return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + ops.erf(x / math.sqrt(2)))


@gr.pattern
def softmax(x: Tensor[T, A, N, B]) -> Tensor[U, A, N, B]:
    return ops.softmax(ops.widen(x, U), axis=1)


@gr.pattern
def log_softmax(x: Tensor[T, A, N, B]) -> Tensor[U, A, N, B]:
    return ops.log_softmax(ops.widen(x, U), axis=1)


@gr.pattern
def layer_norm(x: Tensor[T, R, N], eps: float = 1e-5) -> Tensor[U, R, N]:
    wide = ops.widen(x, U)
    centered = wide - ops.mean(wide, -1, keepdims=True)
    return centered / ops.sqrt(ops.mean(centered**2, -1, keepdims=True) + eps)


@gr.pattern
def rms_norm(x: Tensor[T, R, N], eps: float = 1e-5) -> Tensor[U, R, N]:
    wide = ops.widen(x, U)
    return wide / ops.sqrt(ops.mean(wide**2, -1, keepdims=True) + eps)


@gr.pattern
def attention(
    q: Strided[T, B, H, G, S, D],
    k: Strided[T, B, H, L, D],
    v: Strided[T, B, H, L, E],
    bias: Strided[T, B, H, G, S, L] | None,
    keep: Strided[boolean, B, H, G, S, L] | None,
    causal: bool,
    zero_nan: bool,
    scale: float = 1,
) -> Tensor[T, B, H, G, S, E]:
    """G query heads share each key head. With `zero_nan`, a wholly masked row gives 0."""
    if (bias is not None) + (keep is not None) + causal > 1:
        return None
    scores = scale * (q @ k[:, :, None].mT)
    if causal:
        keep = ops.arange(L) <= ops.arange(S)[:, None]
    if keep is not None:
        scores = ops.either(ops.where(keep, scores, -math.inf), scores + ops.where(keep, 0, -math.inf))
    weights = ops.softmax(ops.widen(scores if bias is None else scores + bias, U)).astype(T)
    return (ops.where(ops.isnan(weights), 0, weights) if zero_nan else weights) @ v[:, :, None]


@gr.pattern
def conv(x: Strided[T, N, G, C, H, W], w: Strided[T, G, F, C, KH, KW]) -> Strided[T, N, G, F, OH, OW]:
    """G is 1 unless it is grouped, C is 1 if it is depthwise, and H is 1 if it has one spatial axis."""
    return ops.conv(x, w, grouped=True, **_WINDOW)


@gr.pattern
def pool(x: Strided[T, N, C, H, W], largest: bool) -> Strided[T, N, C, OH, OW]:
    return (ops.max_pool if largest else ops.sum_pool)(x, (KH, KW), **_WINDOW)


@gr.pattern
def top_k(x: Tensor[V, A, N, B], largest: bool) -> tuple[Tensor[V, A, K, B] | None, Tensor[X, A, K, B] | None]:
    return ops.top_k(x, K, axis=1, largest=largest, dtype=X)


@gr.pattern
def sort(x: Tensor[V, A, N, B], descending: bool) -> tuple[Tensor[V, A, N, B] | None, Tensor[X, A, N, B] | None]:
    return ops.sort(x, 1, descending), ops.argsort(x, 1, descending, dtype=X)


@gr.pattern
def argmax(x: Tensor[V, A, N, B], largest: bool) -> tuple[Tensor[V, A, B] | None, Tensor[X, A, B]]:
    return (ops.max if largest else ops.min)(x, 1), (ops.argmax if largest else ops.argmin)(x, 1, dtype=X)


@gr.pattern
def cumsum(x: Tensor[V, A, N, B]) -> Tensor[V, A, N, B]:
    return ops.cumsum(x, 1)
