"""Canon's past inputs, kept in transformers' own caches."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from transformers import Cache
from transformers.cache_utils import DummyLayer

from .tokens import Tokens

# How many tokens a crop can undo once the past is recorded, unless more were asked for.
RECORDED_TOKENS = 64


def last_tokens(x: torch.Tensor, count: int) -> torch.Tensor:
    """A copy of the end of x [batch, tokens, channels], after zeros if x is shorter."""
    missing = count - x.shape[1]
    return nn.functional.pad(x, (0, 0, missing, 0)) if missing > 0 else x[:, -missing:].clone()


class CanonStates(DummyLayer):
    """The last inputs of every site. It follows a cache's own layers, so whatever is done to those is done to it."""

    def __init__(self, config: Any, cache: Cache) -> None:
        super().__init__()
        self.settings = (config.canon_set, config.canon_kernel)
        self.reach = config.canon_kernel - 1
        # Masks are sized by the first layer of each kind, which must never be this one.
        self.is_sliding = cache.is_sliding[0]
        # A static cache's tensors must keep their addresses. The others are replaced, as keys and values are.
        self.is_static = cache.is_compileable
        self.inputs: dict[tuple[int, str], torch.Tensor] = {}  # By layer and site: [batch, kept, channels].
        self.kept = self.reach
        self.record_past = False
        self.recorded = 0
        self.is_lost = False

    @classmethod
    def of(cls, cache: Cache, config: Any) -> "CanonStates":
        """Finds them in `cache`, or adds them to an empty one."""
        if not isinstance(cache, Cache):
            raise TypeError(f"Canon cannot keep its past inputs in a {type(cache).__name__}")
        found = cache.layers[-1] if cache.layers else None
        if isinstance(found, cls) and found.settings == (config.canon_set, config.canon_kernel):
            if found.is_lost:
                raise RuntimeError("this cache was cropped further than Canon's past inputs reach; reset it")
            return found

        length = cache.get_seq_length()
        if not torch.compiler.is_compiling() and length > 0:
            raise ValueError("this cache was filled without the model's Canon layers, so it lacks their past inputs")
        if isinstance(found, cls):
            cache.layers.pop()
        while cache.layer_class_to_replicate is not None and len(cache.layers) < config.num_hidden_layers:
            cache.layers.append(cache.layer_class_to_replicate())
        states = cls(config, cache)
        cache.layers.append(states)
        return states

    def run(self, site: tuple[int, str], canon: nn.Module, x: torch.Tensor, tokens: Tokens) -> torch.Tensor:
        """Applies `canon` to x as the continuation of the site's past inputs, and adds x to those."""
        past = self.inputs.get(site)
        if past is not None and tokens.seq_idx is None and not torch.is_grad_enabled():
            if not self.is_static:
                past = self.inputs[site] = past.clone()
            return canon(x, mask=tokens.mask, cache=past.mT)

        # Canon's own cache passes no gradient and takes no packed sequences, so here the past is joined to x.
        if tokens.mask is not None:
            x = x.masked_fill(~tokens.mask[..., None], 0)
        seq_idx = tokens.seq_idx
        joined = 0 if past is None else self.kept
        if past is not None:
            x = torch.cat([past.to(x.dtype), x], dim=1)
            seq_idx = None if seq_idx is None else nn.functional.pad(seq_idx, (joined, 0))
        newest = last_tokens(x, self.kept)
        if seq_idx is not None:
            newest = newest * last_tokens((seq_idx == seq_idx[:, -1:])[..., None], self.kept)
        self.store(site, newest)
        return canon(x, seq_idx=seq_idx)[:, joined:].contiguous()

    def store(self, site: tuple[int, str], inputs: torch.Tensor) -> None:
        past = self.inputs.get(site)
        if not self.is_static:
            self.inputs[site] = inputs
        elif past is not None and past.shape == inputs.shape:
            past.copy_(inputs.detach())
        else:
            self.inputs[site] = inputs.detach()
            if not torch.compiler.is_compiling():
                torch._dynamo.mark_static_address(self.inputs[site])

    def change_all(self, change: Callable[[torch.Tensor], torch.Tensor]) -> None:
        for site, past in self.inputs.items():
            self.store(site, change(past))

    def count_tokens(self, count: int) -> None:
        """Notes a forward pass, for `crop`."""
        self.recorded = min(self.recorded + count, self.kept - self.reach) if self.record_past else 0

    def activate_past_recording(self, recurrent_states_to_keep: int | None = 0) -> None:
        self.record_past = True
        needed = self.reach + max(RECORDED_TOKENS, recurrent_states_to_keep or 0)
        if needed > self.kept:
            self.kept = needed
            self.change_all(lambda past: last_tokens(past, needed))

    def crop(self, tokens_to_remove: int) -> None:
        count = abs(int(tokens_to_remove))
        if count > self.recorded:
            self.is_lost = True  # The keys and values have been cropped by now.
            raise RuntimeError(
                f"cannot crop {count} tokens, since Canon has recorded {self.recorded}. Call the cache's "
                "activate_past_recording(recurrent_states_to_keep=N) after its first forward pass; a crop can then "
                "undo up to N of the tokens that follow"
            )
        if count > 0:
            self.change_all(lambda past: last_tokens(past[:, :-count], self.kept))
        self.recorded = 0

    def reset(self) -> None:
        if self.is_static:
            self.change_all(torch.zeros_like)
        else:
            self.inputs.clear()
        self.recorded = 0
        self.is_lost = False

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        self.change_all(lambda past: past.index_select(0, beam_idx.to(past.device)))

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.change_all(lambda past: past.repeat_interleave(repeats, dim=0))

    def batch_select_indices(self, indices: torch.Tensor) -> None:
        self.change_all(lambda past: past[indices])
