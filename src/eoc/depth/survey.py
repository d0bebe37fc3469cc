"""The two passes of a diagnosis: a perturbation carried forward, and a gradient sent back."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from eoc.core.errors import EocError
from eoc.core.seeds import torch_generator
from eoc.depth.meter import ACTIVATIONS, Meter, Reading, on_host, square_norms
from eoc.probe import tangents
from eoc.probe.gradients import main_tensor, random_like, send_back
from eoc.probe.graph import Node, Tracer, node_of
from eoc.probe.inputs import Inputs
from eoc.probe.isolation import Sandbox
from eoc.probe.nested import tensors_in
from eoc.probe.operations import CONVOLUTIONS, POOLS, Args, Kwargs
from eoc.probe.paths import final_outputs
from eoc.probe.taps import Call

# Averaging and selecting shrink a white perturbation and align the inputs, and do no harm.
POOLING = POOLS | {"mean", "sum", "amax", "max", "getitem", "select"}
_READ_BEFORE = POOLING | CONVOLUTIONS | {"linear", "matmul"}


@dataclass(eq=False, slots=True)
class Layer:
    """One module call. `start` and `end` are the nodes of its main input and output.

    `gradient` is the mean square of the gradient at its output, if one `reached` it.
    """

    call: Call
    start: Node | None
    end: Node | None = None
    reading: Reading = field(default_factory=Reading)
    reached: bool = False
    gradient: float = math.nan


class Survey(Tracer):
    """Everything measured on one batch.

    Attributes:
        layers: the module calls, in the order in which they returned.
        readings: for the nodes that were measured, which include each layer's ends.
        ends: the outputs by which the model is judged.
    """

    def __init__(self, sandbox: Sandbox, inputs: Inputs, seed: int) -> None:
        super().__init__()
        self.sandbox, self.inputs = sandbox, inputs
        self.layers: list[Layer] = []
        self.readings: dict[Node, Reading] = {}
        self._open: list[Layer] = []
        self._meter = Meter(inputs)
        # Drawn on the host, so that every device sees the same perturbation.
        self._generator = torch_generator(seed, "perturbation")
        places = self._carry_forward()
        self._send_back(places, torch_generator(seed, "cotangent", inputs.data[0].device))

    def _carry_forward(self) -> list[int]:
        """Return the places of `ends` among the tensors of the model's output."""
        with tangents.carrying():
            outputs = tensors_in(self.run(self.sandbox.model, self.inputs))
            self.ends = final_outputs(self.outputs)
            nodes = [node_of(tensor) for tensor in outputs]
            places = [nodes.index(end) for end in self.ends]
            for place in places:
                self._read(outputs[place])
            arrived = any(self.is_signal(outputs[place]) for place in places)
        if not self.ends:
            raise EocError(
                "No floating-point tensor in the model's output depends on its inputs. Pass a "
                "model, or the part of one, that returns logits or features."
            )
        self._meter.finish()
        if not arrived:
            raise EocError(
                f"The perturbation is lost {self._where_lost()}, so no gain can be measured. Give "
                "that operation a derivative, as by a torch.autograd.Function, or pass the part of "
                "the model before it."
            )
        if all(self.readings[node].mean_square == 0 for node in self.nodes if node.is_source):
            raise EocError("The batch is all zeros, so it has no signal to follow. Pass real data.")
        return places

    def _where_lost(self) -> str:
        for layer in self.layers:
            if layer.end is not None and math.isnan(layer.reading.perturbation):
                return f"in {layer.call.name or 'the model'!r}"
        return "on the way"

    def _send_back(self, places: list[int], generator: torch.Generator) -> None:
        layers = {(layer.call.name, layer.call.repeat): layer for layer in self.layers}
        reached: list[Layer] = []
        norms: list[Tensor] = []

        def record(name: str, repeat: int, gradient: Tensor) -> None:
            if (name, repeat) in layers:
                reached.append(layers[name, repeat])
                norms.append(square_norms(gradient.flatten()))

        send_back(self.sandbox.model, self.inputs, places, generator, record)
        for layer, total in zip(reached, on_host(norms), strict=True):
            layer.reached, layer.gradient = True, float(total) / layer.reading.count

    def perform(self, op: str, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        if op in _READ_BEFORE and args and (node := node_of(args[0])) is not None:
            self._read(args[0], node)
        return tangents.carry(op, function, args, kwargs)

    def made(self, node: Node, tensor: Tensor) -> Tensor:
        if node.is_source and tensor.is_floating_point():
            tensor = self._perturb(tensor)
        if node.is_source or node.weighted or node.op in ACTIVATIONS or node.op in POOLING:
            self._read(tensor, node)
        return tensor

    def _perturb(self, tensor: Tensor) -> Tensor:
        """Noise as large as the signal, so that the relative gain starts at 1."""
        noise = random_like(tensor, self.inputs, self._generator)
        real = self.inputs.real_places(tensor)
        signal = (tensor if real is None else torch.where(real, tensor, 0)).reshape(-1)
        scale = (square_norms(signal) / square_norms(noise.reshape(-1))).sqrt().to(tensor)
        return tangents.attach(tensor, noise.mul_(scale))

    def is_signal(self, tensor: Tensor) -> bool:
        return not tensor.is_meta and tangents.split(tensor)[1] is not None

    def entered(self, call: Call, args: Args, kwargs: Kwargs) -> None:
        for tensor in tensors_in((args, kwargs) if kwargs else args):
            node = node_of(tensor)
            if node is not None and node.floating:
                self._read(tensor, node)
                self._open.append(Layer(call, node))
                return
        self._open.append(Layer(call, None))

    def returned(self, call: Call, output: Any) -> None:
        layer = self._open.pop()
        while layer.call is not call:  # The model caught an exception from a submodule.
            layer = self._open.pop()
        tensor = main_tensor(output)
        if tensor is not None:
            layer.end = node_of(tensor)
            layer.reading = self._read(tensor, layer.end)
        self.layers.append(layer)

    def _read(self, tensor: Tensor, node: Node | None = None) -> Reading:
        node = node or node_of(tensor)
        if node is None:
            return self._meter.read(tensor, None, "", -1)
        reading = self.readings.get(node)
        if reading is None:
            if not node.floating or tensor.layout != torch.strided:
                return Reading()
            value, tangent = tangents.split(tensor)
            reading = self.readings[node] = self._meter.read(
                value, tangent, node.op, node.feature_axis
            )
        return reading
