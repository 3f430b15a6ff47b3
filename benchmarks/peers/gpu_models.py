"""A block of the 1.3B Llama with and without Canon, and a training step of the whole model, in compiled PyTorch.

One block is compiled and serves every layer, since compiling all of them together would take minutes.
"""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from gpu_table import COMPILED, Figure
from gpu_timer import Job, Timer, shape
from torch import Tensor
from torch.nn import functional
from torch_model import Size, Weights, block, fresh_weights, head_loss, layer_weights, rope_table, sublayers


def decode(weights: Weights, table: Tensor, state: Weights, x: Tensor) -> Tensor:
    """One token through a block. `state` has each Canon's last three inputs, and caches whose last row is free."""

    def mix(x: Tensor, site: str) -> Tensor:
        if site not in weights:
            return x
        window = torch.cat([state[site], x], 1)
        state[site].copy_(window[:, 1:])
        return x + (weights[site] * window).sum(1, keepdim=True)

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        state["keys"][:, :, -1:], state["values"][:, :, -1:] = k, v
        return functional.scaled_dot_product_attention(q, state["keys"], state["values"])

    return sublayers(weights, table, x, mix, attend)


class Models:
    def __init__(self, timer: Timer) -> None:
        self.timer, self.sizes = timer, timer.sizes
        self.block, self.decode, self.head_loss = (
            timer.compiled(block),
            timer.compiled(decode),
            timer.compiled(head_loss),
        )
        self.table = rope_table(self.size(1)).to(self.sizes.device)
        self.normal = partial(torch.randn, 1, device=self.sizes.device, dtype=torch.bfloat16)

    def size(self, layers: int) -> Size:
        sizes = self.sizes
        return Size("", sizes.width, sizes.width // sizes.head_dim, sizes.mlp, 1, sizes.tokens, layers, sizes.vocab)

    def weights(self, layers: int) -> Weights:
        with torch.device(self.sizes.device):
            drawn = fresh_weights(self.size(layers))
        return {name: tensor.detach().bfloat16().requires_grad_() for name, tensor in drawn.items()}

    def training_pass(self, weights: Weights, phase: str) -> Callable[[], float]:
        x = self.normal(self.sizes.tokens, self.sizes.width).requires_grad_()
        forward, dy = partial(self.block, weights, self.table, x), torch.randn_like(x)
        check_close(forward(), block(weights, self.table, x))
        if phase == "forward":
            return partial(self.timer.once, forward)
        return lambda: self.timer.once(partial(torch.autograd.grad, forward(), [x, *weights.values()], dy))

    def decoding_step(self, weights: Weights) -> Callable[[], float]:
        sizes = self.sizes
        weights = {name: tensor.detach() for name, tensor in weights.items()}
        state = {name: self.normal(3, taps.shape[1]) for name, taps in weights.items() if "canon" in name}
        for cache in ("keys", "values"):
            state[cache] = self.normal(sizes.width // sizes.head_dim, sizes.tokens + 1, sizes.head_dim)
        x, table = self.normal(1, sizes.width), self.table[:, -1:]
        expected = decode(weights, table, {name: tensor.clone() for name, tensor in state.items()}, x)
        step = partial(self.decode, weights, table, state, x)
        check_close(step(), expected)
        return partial(self.timer.once, self.timer.captured(step))

    def canon_cost(self, phase: str) -> Iterator[Figure]:
        weights = layer_weights(self.weights(1), 0)
        plain = {name: tensor for name, tensor in weights.items() if "canon" not in name}
        prepare = self.decoding_step if phase == "decoding" else partial(self.training_pass, phase=phase)
        time, base = self.timer.medians(prepare(weights), prepare(plain))
        dimensions = shape(self.sizes.tokens, self.sizes.width, self.sizes.mlp)
        yield Figure(COMPILED, f"llama_block/{phase}", dimensions, time)
        yield Figure(COMPILED, f"canon_cost/{phase}", dimensions, time - base, 100 * (time / base - 1), "% more")

    def training_step(self) -> Iterator[Figure]:
        """As in canon, the passes are in bf16, and clipping and AdamW work on a copy of the weights in fp32."""
        sizes, weights = self.sizes, self.weights(self.sizes.layers)
        layers = [layer_weights(weights, layer) for layer in range(sizes.layers)]
        masters = [tensor.detach().float() for tensor in weights.values()]
        optimizer = torch.optim.AdamW(masters, 1e-4, (0.9, 0.95), weight_decay=0.03, fused=True)
        ids = torch.randint(sizes.vocab, (1, sizes.tokens + 1), device=sizes.device)
        losses: list[float] = []

        def step() -> None:
            x = functional.embedding(ids[:, :-1], weights["model.embed_tokens"])
            for layer in layers:
                x = self.block(layer, self.table, x)
            loss = self.head_loss(weights["model.norm"], weights["lm_head"], x, ids[:, 1:])
            for master, gradient in zip(masters, torch.autograd.grad(loss, list(weights.values())), strict=True):
                master.grad = gradient.float()
            torch.nn.utils.clip_grad_norm_(masters, 1.0, foreach=True)
            optimizer.step()
            for weight, master in zip(weights.values(), masters, strict=True):
                weight.detach().copy_(master)
            losses.append(loss.item())

        time = self.timer.microseconds(step)
        if not losses[-1] < losses[0]:
            raise ValueError(f"the loss went from {losses[0]} to {losses[-1]}")
        dimensions = shape(sizes.tokens, sizes.width, sizes.mlp, sizes.layers, sizes.vocab)
        yield Figure(COMPILED, "training_step", dimensions, time, 1e6 * sizes.tokens / time, "tokens/s")


def check_close(compiled: Tensor, eager: Tensor) -> None:
    """The two round to bf16 at different places, about twenty in a block."""
    if not (compiled - eager).float().norm() <= 0.05 * eager.float().norm():
        raise ValueError("wrong output")


def jobs(timer: Timer) -> Iterator[tuple[str, Job]]:
    models = Models(timer)
    yield f"{COMPILED}: training_step", models.training_step
    for phase in ("forward", "backward", "decoding"):
        yield f"{COMPILED}: canon_cost/{phase}", partial(models.canon_cost, phase)
