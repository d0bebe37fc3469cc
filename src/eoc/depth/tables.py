"""The tables of a diagnosis: a row for each module call, and a row for each block."""

import math

import numpy as np
import pandas as pd
from torch import nn

from eoc.depth.blocks import find_blocks
from eoc.depth.trace import ModuleRecord, Trace
from eoc.probe.graph import Node
from eoc.probe.operations import ACTIVATIONS

_READ = ("mean_square", "lowest", "median", "highest", "perturbation", "cosine")


def shown_layers(trace: Trace) -> list[ModuleRecord]:
    """Every module call, except that of a model which only holds the others."""
    return [layer for layer in trace.layers if layer.call.parent or layer.call.is_leaf]


def tabulate(trace: Trace) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The layers and the blocks. docs/diagnosis.md explains the columns."""
    layers = shown_layers(trace)
    on_trunk = {node for profile in trace.profiles for node in profile.nodes}
    blocks = find_blocks(trace)
    read = {key: np.array([getattr(layer.reading, key) for layer in layers]) for key in _READ}
    start = next(trace.readings[node] for node in trace.nodes if node.is_source)
    activations = _activations(trace, layers)
    shares = [trace.readings[node] if node else None for node in activations]
    with np.errstate(all="ignore"):
        columns = {
            "name": [layer.call.name for layer in layers],
            "type": [type(layer.call.module).__name__ for layer in layers],
            "call": [layer.call.repeat for layer in layers],
            "block": [blocks[layer.call].name if layer.call in blocks else "" for layer in layers],
            "trunk": [layer.end in on_trunk for layer in layers],
            "mean_square": read["mean_square"],
            "sample_min": read["lowest"],
            "sample_median": read["median"],
            "sample_max": read["highest"],
            "gain": read["perturbation"] / start.perturbation,
            "relative_gain": read["perturbation"] / read["mean_square"],
            "gradient": [layer.gradient for layer in layers],
            "cosine": read["cosine"],
            "activation": [node.op if node else "" for node in activations],
            "dead": [reading.dead if reading else math.nan for reading in shares],
            "saturated": [reading.saturated if reading else math.nan for reading in shares],
        }
    arrays = {key: np.asarray(column) for key, column in columns.items()}
    members: dict[object, list[int]] = {}
    for row, layer in enumerate(layers):
        if layer.call in blocks:
            members.setdefault(blocks[layer.call], []).append(row)
    return pd.DataFrame(columns), _by_block(trace, layers, arrays, list(members.values()))


def _activations(trace: Trace, layers: list[ModuleRecord]) -> list[Node | None]:
    """Each layer's activation. One called as a function belongs to the layer that feeds it."""
    makers = {layer.end: layer.call for layer in reversed(layers) if layer.end}
    owners = {}
    for node in trace.nodes:
        if node.op in ACTIVATIONS and node.call and node in trace.readings:
            if not node.call.is_leaf:
                owners[makers.get(node.parents[0], node.call) if node.parents else node.call] = node
            elif makers.get(node) is node.call or _has_weights(node.call.module):
                owners[node.call] = node
    return [owners.get(layer.call) for layer in layers]


def _has_weights(module: nn.Module) -> bool:
    return next(module.parameters(recurse=False), None) is not None


def _by_block(
    trace: Trace,
    layers: list[ModuleRecord],
    columns: dict[str, np.ndarray],
    members: list[list[int]],
) -> pd.DataFrame:
    last = np.array([rows[-1] for rows in members], dtype=int)
    # A composite block returns after its parts; a run of layers is named after its first.
    heads = [rows[0] if layers[rows[-1]].call.is_leaf else rows[-1] for rows in members]
    given = [trace.readings.get(layers[row].start) for row in heads]  # type: ignore[arg-type]
    entering = np.array([reading.perturbation if reading else math.nan for reading in given])
    leaving = np.array([layers[row].reading.perturbation for row in last])
    flat = np.array([row for rows in members for row in rows], dtype=int)
    starts = np.cumsum([0, *map(len, members)])[:-1]
    with np.errstate(all="ignore"):
        return pd.DataFrame(
            {
                "name": columns["name"][heads],
                "type": columns["type"][heads],
                "mean_square": columns["mean_square"][last],
                "own_gain": leaving / entering,
                **{key: columns[key][last] for key in ("relative_gain", "gradient", "cosine")},
                **{
                    key: np.fmax.reduceat(columns[key][flat], starts)
                    for key in ("dead", "saturated")
                },
            }
        )
