"""The rows of the Vulkan benchmark, in plain torch, so that IREE and PyTorch on CUDA get the same program.

The models have the architectures of their namesakes, with batch norm folded, and no trained weights.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional


class Op(nn.Module):
    def __init__(self, function: Callable) -> None:
        super().__init__()
        self.function = function

    def forward(self, x, y=None, z=None):
        return self.function(*(value for value in (x, y, z) if value is not None))


class Layer(nn.Module):
    """A transformer's. Attention is spelled out, as through ONNX, since stock IREE cannot compile torch's op."""

    def __init__(self, heads: int, norm_first: bool, width: int = 384) -> None:
        super().__init__()
        self.heads, self.norm_first = heads, norm_first
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)

    def attend(self, x, bias):
        q, k, v = (linear(x).unflatten(-1, (self.heads, -1)).transpose(1, 2) for linear in (self.q, self.k, self.v))
        if x.is_cuda:
            y = functional.scaled_dot_product_attention(q, k, v, bias)
        else:
            scores = q @ k.transpose(2, 3) * q.shape[-1] ** -0.5
            y = (scores if bias is None else scores + bias).softmax(-1) @ v
        return self.out(y.transpose(1, 2).flatten(2))

    def forward(self, x, bias=None):
        if self.norm_first:
            x = x + self.attend(self.first(x), bias)
            return x + self.mlp(self.second(x))
        x = self.first(x + self.attend(x, bias))
        return self.second(x + self.mlp(x))


class MiniLM(nn.Module):
    def __init__(self, layers: int, tokens: int) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(30522, 384), nn.Parameter(torch.empty(tokens, 384))
        self.norm, self.layers = nn.LayerNorm(384), nn.ModuleList(Layer(12, False) for _ in range(layers))

    def forward(self, ids):
        x, bias = self.norm(self.words(ids) + self.places), (ids < 100).float()[:, None, None] * -1e9  # padding
        for layer in self.layers:
            x = layer(x, bias)
        return x


class Whisper(nn.Module):
    def __init__(self, layers: int, frames: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(80, 384, 3, 1, 1), nn.GELU(), nn.Conv1d(384, 384, 3, 2, 1), nn.GELU())
        self.places = nn.Parameter(torch.empty(frames // 2, 384))
        self.layers = nn.Sequential(*(Layer(6, True) for _ in range(layers)), nn.LayerNorm(384))

    def forward(self, x):
        return self.layers(self.stem(x).transpose(1, 2) + self.places)


class Bottleneck(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        middle = nn.Conv2d(width, width, 3, stride, 1)
        self.body = nn.Sequential(
            nn.Conv2d(channels, width, 1), nn.ReLU(), middle, nn.ReLU(), nn.Conv2d(width, 4 * width, 1)
        )
        self.shortcut = nn.Identity() if channels == 4 * width else nn.Conv2d(channels, 4 * width, 1, stride)

    def forward(self, x):
        return torch.relu(self.body(x) + self.shortcut(x))


def resnet(blocks: tuple[int, ...]) -> nn.Module:
    layers, channels = [nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for stage, count in enumerate(blocks):
        for block in range(count):
            layers.append(Bottleneck(channels, 64 << stage, 2 if stage and not block else 1))
            channels = 256 << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


@dataclass(frozen=True)
class Case:
    title: str
    make: Callable[[], nn.Module]
    shapes: tuple[tuple[int, ...], ...]
    dtype: str = "float32"
    is_dynamic: bool = False


def cases(small: bool) -> dict[str, Case]:
    """`small` is for a driver that runs on the CPU."""

    def pick(full, reduced):
        return reduced if small else full

    def op(title: str, function: Callable, *shapes: tuple[int, ...], **options) -> Case:
        return Case(f"{title}, {' x '.join(map(str, shapes[0]))}", lambda: Op(function), shapes, **options)

    def minilm(batch: int) -> Case:
        title = f"MiniLM, {layers} layer(s), {batch} x 128"
        return Case(title, lambda: MiniLM(layers, 128), ((batch, 128),), "int64")

    layers, blocks, side = pick(6, 1), pick((3, 4, 6, 3), (1, 1)), pick(224, 64)
    audio_layers, frames = pick((4, 3000), (1, 300))
    even, odd, image = (pick(4096, 512),) * 2, (pick(3001, 301),) * 2, pick((32, 128, 56, 56), (1, 64, 28, 28))
    return {
        "minilm-1": minilm(1),
        "minilm-batch": minilm(pick(32, 4)),
        "resnet": Case(f"ResNet-{3 * sum(blocks) + 2}, {side} x {side}", lambda: resnet(blocks), ((1, 3, side, side),)),
        "whisper": Case(
            f"whisper-tiny encoder, {audio_layers} layer(s), {frames} frames",
            lambda: Whisper(audio_layers, frames),
            ((1, 80, frames),),
        ),
        "matmul": op("matmul, square", torch.matmul, even, even),
        "matmul-odd": op("matmul, square", torch.matmul, odd, odd),
        "matmul-dynamic": op("matmul, dynamic", torch.matmul, odd, odd, is_dynamic=True),
        "matmul-f16": op("matmul, f16", torch.matmul, even, even, dtype="float16"),
        "conv": Case(
            f"convolution 3 x 3, {' x '.join(map(str, image))}",
            lambda: nn.Conv2d(image[1], image[1], 3, 1, 1),
            (image,),
        ),
        "attention": op(
            "attention", functional.scaled_dot_product_attention, *[pick((8, 12, 1024, 64), (1, 4, 256, 64))] * 3
        ),
        "softmax": op("softmax", lambda x: x.softmax(-1), pick((16384, 4096), (256, 4096))),
        "layer-norm": op(
            "layer norm", lambda x: functional.layer_norm(x, x.shape[-1:]), pick((16384, 768), (1024, 768))
        ),
        "scan": op("cumsum", lambda x: x.cumsum(-1), (1, pick(2**22, 2**15))),
        "top-k": op("top-40", lambda x: x.topk(40).values, (1, 32003)),
        "sort": op("sort", lambda x: x.sort().values, (1, pick(2**20, 2**14))),
    }
