"""One forward and one backward pass of the model as it trains, reduced to a `Trace`."""

import math
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from eoc.core.errors import EocError
from eoc.core.seeds import torch_generator
from eoc.depth.limits import worst_excursions
from eoc.depth.meter import Meter, Reading, on_host, square_norms
from eoc.depth.profile import POOLING, Profile
from eoc.depth.trace import ModuleRecord, Trace
from eoc.probe.graph import Node, as_differentiable_as_possible
from eoc.probe.hooks import Call, hooked
from eoc.probe.inputs import Inputs
from eoc.probe.internals import undispatched
from eoc.probe.isolation import Sandbox, blaming_model
from eoc.probe.jvp import seeded
from eoc.probe.nested import main_tensor, map_tensors, tensors_in
from eoc.probe.operations import ACTIVATIONS, CONVOLUTIONS, Args, Function, Kwargs
from eoc.probe.paths import final_outputs
from eoc.probe.perturbation import PerturbedTracer, random_like
from eoc.probe.roles import Roles

_READ_BEFORE = POOLING | CONVOLUTIONS | {"linear", "matmul"}
_RESHAPES = tuple(f"{kind}Backward" for kind in ("View", "ReshapeAlias", "Transpose", "Permute"))


def observe(sandbox: Sandbox, inputs: Inputs, seed: int) -> Trace:
    """Run the model once each way."""
    trace, reason = as_differentiable_as_possible(
        sandbox, lambda to_inputs: _Observer(sandbox, inputs, to_inputs, seed).trace()
    )
    for node in trace.nodes if reason else ():
        node.cut = ""
    return replace(trace, no_backward=reason)


class _Observer(PerturbedTracer):
    def __init__(self, sandbox: Sandbox, inputs: Inputs, to_inputs: bool, seed: int) -> None:
        super().__init__(sandbox, inputs, to_inputs, seed)
        self._seed = seed
        self._meter = Meter(inputs)
        self._readings: dict[Node, Reading] = {}
        self._layers: list[ModuleRecord] = []
        self._running: dict[Call, ModuleRecord] = {}
        self._without_graph: list[ModuleRecord] = []
        self._gradients: dict[ModuleRecord, Tensor] | None = None
        self._leaves: dict[int, Tensor] = {}

    def trace(self) -> Trace:
        outputs = {self.node_of(tensor): tensor for tensor in tensors_in(self.run())}
        if not (ends := final_outputs(self.outputs)):
            raise EocError(
                "No floating-point tensor in the model's output depends on its inputs. Pass a "
                "model, or the part of one, that returns logits or features."
            )
        for end in ends:
            self._read(outputs[end])
        arrived = any(self.tangents.of(outputs[end]) is not None for end in ends)
        self.forget_tangents()
        scalar = self._seeded([outputs[end] for end in ends if outputs[end].requires_grad])
        del outputs
        self._meter.finish()
        if all(self._readings[node].mean_square == 0 for node in self.nodes if node.is_source):
            raise EocError("The batch is all zeros, so it has no signal to follow. Pass real data.")
        if not arrived:
            lost = (r for r in self._layers if r.end and math.isnan(r.reading.perturbation))
            raise EocError(
                f"The perturbation is lost in {next(lost, self._layers[-1]).call.name!r}, so no "
                "gain can be measured. Give that operation a derivative, as by a "
                "torch.autograd.Function, or pass the part of the model before it."
            )
        if scalar.requires_grad:
            self._backward(scalar)
        profiles = [Profile.toward(end, self._readings) for end in ends]
        summaries = profiles, worst_excursions(profiles), Roles(self), self.estimated
        return Trace(self.nodes, self._layers, self._readings, ends, *summaries)

    def perform(self, op: str, function: Function, args: Args, kwargs: Kwargs) -> Any:
        if op in _READ_BEFORE and args and self.node_of(args[0]):
            self._read(args[0])
        return super().perform(op, function, args, kwargs)

    def finished(self, result: Any, signals: list[Tensor]) -> Any:
        for signal in signals:
            if signal.requires_grad and signal.is_leaf:  # The model has begun a graph of its own.
                self._leaves[id(signal)] = signal
        begins = any(tensor.requires_grad for tensor in tensors_in(result))
        begins = begins or (self.to_inputs and not signals)
        if not begins or any(signal.requires_grad for signal in signals):
            return result
        return map_tensors(self.anchored, result)

    def made(self, node: Node, tensor: Tensor) -> None:
        super().made(node, tensor)
        if node.is_source or node.weighted or node.op in ACTIVATIONS or node.op in POOLING:
            self._read(tensor)

    def entered(self, call: Call, args: Args, kwargs: Kwargs) -> None:
        record = self._running[call] = ModuleRecord(call, None)
        for tensor in tensors_in((args, kwargs) if kwargs else args):
            if (node := self.node_of(tensor)) and node.floating:
                record.start = node
                self._read(tensor)
                break

    def returned(self, call: Call, output: Any) -> None:
        self._layers.append(record := self._running.pop(call))
        if (tensor := main_tensor(output)) is not None:
            record.end, record.reading = self.node_of(tensor), self._read(tensor)
            self._await_gradient(record, tensor)

    def _read(self, tensor: Tensor) -> Reading:
        node = self.node_of(tensor)
        if (reading := self._readings.get(node)) is not None:  # type: ignore[arg-type]
            return reading
        if tensor.layout is not torch.strided or (node and not node.floating):
            return Reading()
        with undispatched():
            if node is None:
                return self._meter.read(tensor, None, "", -1)
            reading = self._meter.read(tensor, self.tangents.of(tensor), node.op, node.feature_axis)
        return self._readings.setdefault(node, reading)

    def _await_gradient(self, record: ModuleRecord, tensor: Tensor) -> None:
        maker: Any = tensor.grad_fn
        place = tensor.output_nr
        if maker is None:
            self._without_graph.append(record)
            return
        # In-place work on a view bypasses the view's part of the graph, but not its base's.
        while maker.name().startswith(_RESHAPES):
            maker, place = maker.next_functions[0]
        maker.register_prehook(partial(self._note_gradient, record, place))

    def _note_gradient(self, record: ModuleRecord, place: int, gradients: Any) -> None:
        # Before our backward pass, any gradient is the model's own, as of an energy.
        if self._gradients is not None and gradients[place] is not None:
            with undispatched():
                self._gradients[record] = square_norms(gradients[place].detach().flatten())

    def _recomputed(self, call: Call, output: Any) -> None:
        """A reentrant checkpoint builds the graph of its layers only during the backward pass."""
        waiting = [record for record in self._without_graph if record.call.name == call.name]
        if waiting and (tensor := main_tensor(output)) is not None:
            self._without_graph.remove(waiting[-1])
            self._await_gradient(waiting[-1], tensor)

    def _seeded(self, outputs: list[Tensor]) -> Tensor:
        generator = torch_generator(self._seed, "cotangent", self.inputs.data[0].device)
        return seeded(outputs, [random_like(t, self.inputs, generator).to(t) for t in outputs])

    def _backward(self, scalar: Tensor) -> None:
        self._gradients = {}
        reentrant = "CheckpointFunctionBackward" in self.functions
        doing = "The model's backward pass failed. If it keeps a cache, turn that off"
        with ExitStack() as stack, blaming_model(f"{doing}, as by use_cache=False"):
            if reentrant or self.sandbox.randomness.draws:  # Draws go by the running module.
                stack.enter_context(hooked(self.sandbox, self._recomputed))
            self.sandbox.randomness.draws.clear()
            if reentrant:  # It allows only a whole backward pass, which must not reach a weight.
                for weight in {
                    p for node in self.nodes for p in node.parameters if p.requires_grad
                }:
                    stack.callback(weight.requires_grad_)
                    weight.requires_grad_(False)
                self.sandbox.run(scalar.backward)
            else:
                starts = [self.anchor, *self._leaves.values()]
                self.sandbox.run(partial(torch.autograd.grad, scalar, starts, allow_unused=True))
        gradients, self._gradients = self._gradients, None
        for record, total in zip(gradients, on_host([*gradients.values()]), strict=True):
            record.reached, record.gradient = True, float(total) / record.reading.count
