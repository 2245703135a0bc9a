"""torch modules and `torch.compile`, against eager torch. One test holds them all, so that one worker imports torch."""

import numpy as np
import pytest
from support import assert_close

import iree_graft as gr


def test_torch():
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 16)

        def forward(self, x, scale):
            return torch.diff(self.layer(x), dim=-1) * scale  # IREE lacks this op

    torch.manual_seed(0)
    net = Net().eval()
    modules(torch, net)
    backend(torch, net)


def modules(torch, net):
    x, scale = torch.randn(5, 8), torch.randn(1)
    shapes = {"x": {0: torch.export.Dim("rows")}, "scale": None}
    module = gr.compile(net, example={"x": x.numpy(), "scale": scale}, dynamic_shapes=shapes, require="linear")
    assert_close(module(scale=scale, x=x[:3]), net(x[:3], scale).detach())
    with pytest.raises(gr.UsageError, match="needs its inputs"):
        gr.compile(net)
    with pytest.raises(gr.UsageError, match=r"torch\.export cannot trace Net: .*scale"):
        gr.compile(net, example=x)
    in_place = torch.export.export(torch.nn.ReLU(inplace=True), (x.clone(),))
    with pytest.raises(gr.UsageError, match="writes to its argument 'input'"):
        gr.compile(in_place)


def backend(torch, net):
    def step(x, total):
        total += x.shape[0]  # a write to an argument, of a size that varies
        return net(x, total)

    def check(compiled, rows):
        x, ours, theirs = torch.randn(rows, 8), torch.ones(1), torch.ones(1)
        result = compiled(x, ours)
        assert_close(result.detach().numpy(), step(x, theirs).detach())
        assert ours == theirs == rows + 1
        return result

    compiled = torch.compile(step, backend="graft", dynamic=True, options={"flags": ["--iree-opt-level=O1"]})
    check(compiled, 5)
    net.layer.weight.data.neg_()  # which torch does not count as a new version
    with pytest.raises(gr.UsageError, match="computes no gradients"):
        check(compiled, 7).sum().backward()

    frozen = torch.compile(net.layer, backend="graft", options={"freeze": True, "require": "linear"})
    with torch.no_grad():
        for _ in range(2):
            x = torch.randn(4, 8)
            assert_close(np.asarray(frozen(x)), net.layer(x))
            net.layer.weight.mul_(2)
