"""One step of DistributedDataParallel, for torchrun. Each process fails unless it has the gradients of one alone."""

import copy

import torch
from canon_layers import Canon, ShortConvolution, chunk_gated_delta_rule, functional
from torch import distributed, nn


class Model(nn.Module):
    """Has every operator."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(24))
        self.a, self.b, self.c, self.d = (Canon(24, bias=True) for _ in range(4))
        self.short = ShortConvolution(24, 4)

    def forward(self, x):
        x = functional.norm_canon(x, self.gain, self.a.weight, self.a.bias)
        x = functional.canon_rotate(x, self.b.weight, self.b.bias, query_heads=2, key_heads=2, head_dim=4)
        q, k, v = self.short(x)[0].unflatten(2, (3, 2, 4)).unbind(2)
        y, _ = chunk_gated_delta_rule(q, k, v, -x[..., :2].abs(), x[..., 2:4].sigmoid(), use_qk_l2norm_in_kernel=True)
        return functional.canon_gate(self.c(y.flatten(2).repeat(1, 1, 3)), self.d.weight, self.d.bias).square().mean()


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    torch.manual_seed(0)
    alone, x = Model().double(), torch.randn(4, 20, 24, dtype=torch.float64)
    shared = nn.parallel.DistributedDataParallel(copy.deepcopy(alone))
    shared(x.chunk(distributed.get_world_size())[distributed.get_rank()]).backward()
    alone(x).backward()
    for ours, expected in zip(shared.parameters(), alone.parameters(), strict=True):
        assert expected.grad.any()
        torch.testing.assert_close(ours.grad, expected.grad, rtol=1e-10, atol=1e-14)
    print(f"process {distributed.get_rank()} of {distributed.get_world_size()} agrees\n", end="")
    distributed.destroy_process_group()
