"""torch's recurrent layers as cells: `cell(u, state)`, with the batch first in every tensor."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from eoc.core.errors import EocError
from eoc.probe.nested import map_tensors, tensors_in


def as_cell(f: Any, x0: Any, drive: Tensor | None) -> tuple[Callable[..., Any], Any]:
    """The function to iterate, and `x0` with its batch first. With no drive, the input is zero."""
    if not isinstance(f, nn.RNNBase | nn.RNNCellBase):
        return f, x0
    if isinstance(f, nn.LSTM | nn.LSTMCell) != (len(tensors_in(x0)) == 2):
        raise EocError(
            "x0 must be the pair (h, c) for an LSTM, and the tensor h for an RNN or GRU."
        )
    cell: Callable[..., Any] = f
    if isinstance(f, nn.RNNBase):
        cell, x0 = _one_step(f), map_tensors(lambda part: _batch_first(f, part, drive), x0)
    if drive is not None:
        return cell, x0

    def undriven(state: Any) -> Any:
        hidden = tensors_in(state)[0]
        return cell(hidden.new_zeros(len(hidden), f.input_size), state)

    return undriven, x0


def _one_step(layer: nn.RNNBase) -> Callable[..., Any]:
    if layer.bidirectional:
        raise EocError("A bidirectional layer is no map in time. Pass one direction of it.")

    def swapped(state: Any) -> Any:
        return map_tensors(lambda part: part.transpose(0, 1).contiguous(), state)

    def cell(u: Tensor, state: Any) -> Any:
        return swapped(layer(u.unsqueeze(int(layer.batch_first)), swapped(state))[1])

    return cell


def _batch_first(layer: nn.RNNBase, part: Tensor, drive: Tensor | None) -> Tensor:
    layers = layer.num_layers
    if part.ndim == 2 and layers == 1:
        return part[:, None]
    if part.ndim == 3:
        fits_drive = drive is None or drive.shape[1] in (1, part.shape[1])
        if len(part) == layers and fits_drive:
            return part.transpose(0, 1)
        if part.shape[1] == layers:
            return part
    raise EocError(
        f"x0 has shape {tuple(part.shape)}, but this {type(layer).__name__} takes "
        f"({layers}, batch, hidden), with the same batch as the drive."
    )
