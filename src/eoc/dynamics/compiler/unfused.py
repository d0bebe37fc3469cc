"""Attention, recurrent layers and frozen batch norm, written out in plain operations.

Torch picks a fused kernel for these, which has no second derivative or no scalar form. Its own
switches for that choice are process-wide, whereas a function mode holds for one thread. Any such
mode also keeps the transformer layers off their fused path.

Each function here has the signature of the one it stands for, and returns `NotImplemented` for a
use that it leaves to torch.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode, redispatch_function


class Unfused(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.multi_head_attention_forward:
            with self:  # It calls the attention kernel, which would otherwise pass unseen.
                return redispatch_function(func, types, args, kwargs)
        result = _PLAIN[func](*args, **kwargs) if func in _PLAIN else NotImplemented
        return func(*args, **kwargs) if result is NotImplemented else result


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout_p or type(attn_mask) not in (Tensor, torch.nn.Parameter, type(None)):
        return NotImplemented
    if enable_gqa:
        heads = query.shape[-3]
        key, value = (t.repeat_interleave(heads // t.shape[-3], -3) for t in (key, value))
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if attn_mask is None:
        return scores.softmax(-1) @ value
    if attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -math.inf)
    # A query that may see no key gives zeros, where a softmax would give NaN.
    sees = (attn_mask > -math.inf).any(-1, keepdim=True)
    mixed = (scores + torch.where(sees, attn_mask, 0.0).to(scores.dtype)).softmax(-1) @ value
    return mixed * sees.to(mixed.dtype)


def _batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    if training or running_mean is None or running_var is None:
        return NotImplemented
    gain = (running_var + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - running_mean * gain
    channels = (-1, *[1] * (input.ndim - 2))
    return input * gain.view(channels) + shift.view(channels)


def _rnn_cell(
    activation: Callable[[Tensor], Tensor], u: Tensor, h: Tensor, *weights: Tensor | None
) -> Tensor:
    from_input, from_state = _affine_parts(u, h, *weights)
    return activation(from_input + from_state)


def _gru_cell(u: Tensor, h: Tensor, *weights: Tensor | None) -> Tensor:
    sizes = [2 * h.shape[1], h.shape[1]]
    (gates_u, new_u), (gates_h, new_h) = (p.split(sizes, 1) for p in _affine_parts(u, h, *weights))
    reset, update = (gates_u + gates_h).sigmoid().chunk(2, 1)
    new = (new_u + reset * new_h).tanh()
    return new + update * (h - new)


def _lstm_cell(u: Tensor, state: Sequence[Tensor], *weights: Tensor | None) -> tuple[Tensor, ...]:
    from_input, from_state = _affine_parts(u, state[0], *weights)
    write, forget, new, read = (from_input + from_state).chunk(4, 1)
    memory = forget.sigmoid() * state[1] + write.sigmoid() * new.tanh()
    return read.sigmoid() * memory.tanh(), memory


def _affine_parts(
    u: Tensor, h: Tensor, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None
) -> tuple[Tensor, Tensor]:
    return functional.linear(u, w_ih, b_ih), functional.linear(h, w_hh, b_hh)


def _recurrent(cell: Callable[..., Any], inputs: Tensor, first: Any, *settings: Any) -> Any:
    """A stack of layers over a sequence: the last layer's outputs, then every last state."""
    weights, biased, layers, dropout, training, bidirectional, batch_first = settings
    if isinstance(biased, list | tuple) or (dropout and training):  # The first: a packed sequence.
        return NotImplemented
    paired, directions = not isinstance(first, Tensor), 1 + bidirectional
    each, affine = len(weights) // (layers * directions), 4 if biased else 2
    sequence, last = list(inputs.unbind(int(batch_first))), list[Any]()
    for _ in range(layers):
        outputs = []
        for order in (1, -1)[:directions]:
            own = weights[len(last) * each :][:each]
            state = tuple(part[len(last)] for part in first) if paired else first[len(last)]
            hidden = []
            for u in sequence[::order]:
                state = cell(u, state, *own[:affine])
                if each > affine:  # An LSTM with `proj_size`.
                    state = functional.linear(state[0], own[affine]), state[1]
                hidden.append(state[0] if paired else state)
            outputs.append(hidden[::order])
            last.append(state if paired else (state,))
        sequence = [
            torch.cat(pair, 1) if bidirectional else pair[0] for pair in zip(*outputs, strict=True)
        ]
    states = (torch.stack(parts) for parts in zip(*last, strict=True))
    return torch.stack(sequence, int(batch_first)), *states


_CELLS: dict[str, Callable[..., Any]] = {
    "rnn_tanh": partial(_rnn_cell, torch.tanh),
    "rnn_relu": partial(_rnn_cell, torch.relu),
    "gru": _gru_cell,
    "lstm": _lstm_cell,
}
_PLAIN: dict[Any, Callable[..., Any]] = {
    functional.scaled_dot_product_attention: _attention,
    functional.batch_norm: _batch_norm,
    **{getattr(torch, f"{name}_cell"): cell for name, cell in _CELLS.items()},
    **{getattr(torch, name): partial(_recurrent, cell) for name, cell in _CELLS.items()},
}
