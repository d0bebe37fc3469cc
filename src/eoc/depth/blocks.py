"""Find the blocks that a model repeats."""

from collections import Counter, defaultdict

from torch import nn

from eoc.depth.trace import Trace
from eoc.probe.hooks import Call


def find_blocks(trace: Trace) -> dict[Call, Call]:
    """For each call that lies in a block, the call that stands for the block.

    A block is a call of a composite module whose kind occurs more than once. A stage that only
    holds such blocks is not one. Outside them, a block runs from one weight layer to the next.
    """
    children: dict[Call | None, list[Call]] = defaultdict(list)
    for layer in trace.layers:
        children[layer.call.parent].append(layer.call)
    kinds = {call: _kind(call.module) for call in children if call is not None}
    occurrences = Counter(kinds.values())
    weighted = {node.call for node in trace.nodes if node.weighted}
    call_has_input = {layer.call: layer.start is not None for layer in trace.layers}
    blocks: dict[Call, Call] = {}

    def is_repeated(call: Call) -> bool:
        repeated = not call.is_leaf and occurrences[kinds[call]] > 1
        return repeated and next(call.module.parameters(), None) is not None

    def is_stage(call: Call) -> bool:
        inner = children[call]
        if len(inner) == 1 and not inner[0].is_leaf and is_stage(inner[0]):
            return True
        return all(map(is_repeated, inner)) and len({kinds[item] for item in inner}) == 1

    def assign(call: Call, block: Call) -> None:
        blocks[call] = block
        for child in children.get(call, ()):
            assign(child, block)

    def search(parent: Call) -> None:
        run: Call | None = None
        for call in children.get(parent, ()):
            if call.is_leaf:
                run = call if run is None or call in weighted or not call_has_input[call] else run
                blocks[call] = run
                continue
            run = None
            if is_repeated(call) and not is_stage(call) and not _holds_a_stack(call.module):
                assign(call, call)
            else:
                search(call)

    for root in children[None]:
        if root.is_leaf:
            blocks[root] = root
        search(root)
    return blocks


def _kind(module: nn.Module) -> object:
    if type(module) is nn.Sequential:
        return tuple(dict.fromkeys(map(type, module)))
    return type(module)


def _holds_a_stack(module: nn.Module) -> bool:
    """An encoder and a decoder may be of one class, each with its own list of blocks."""
    lists = (child for child in module.children() if isinstance(child, nn.ModuleList))
    kinds = Counter(_kind(item) for items in lists for item in items if [*item.children()])
    return max(kinds.values(), default=0) > 1
