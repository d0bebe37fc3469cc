"""One of two ranks. Run by `test_ranks.py`, with the rank and a folder as arguments."""

import copy
import json
import math
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
from torch import distributed, nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

import eoc
from tests.models import Tagger, mlp, sentences


def sharded(model, parts, **options):
    model = copy.deepcopy(model)
    for part in (*parts(model), model):
        fully_shard(part, **options)
    return model


def whole(model):
    return {name: weight.full_tensor() for name, weight in model.named_parameters()}


def step(model, optimizer, inputs):
    output = model(**inputs)["logits"] if isinstance(inputs, dict) else model(inputs)
    output.square().mean().backward()
    if optimizer:
        optimizer.step()
        optimizer.zero_grad()


def fsdp(plain, parts, batches, rank):
    model, twin = (sharded(plain, parts) for _ in range(2))
    found = eoc.diagnose(model, batches[rank])
    alone = [eoc.diagnose(plain, batch) for batch in batches]
    assert found.roles == alone[0].roles, found.roles
    assert any(math.isclose(found.gain.value, each.gain.value, rel_tol=1e-4) for each in alone)
    assert found.layers.gradient.notna().sum() == alone[0].layers.gradient.notna().sum()

    # Training goes on as if nothing had happened, also between accumulated gradients.
    for each in (model, twin):
        torch.manual_seed(rank)
        optimizer = torch.optim.SGD(each.parameters(), 0.1)
        for index in range(4):
            each.set_requires_gradient_sync(bool(index % 2))
            step(each, optimizer if index % 2 else None, batches[rank])
            if each is model:
                eoc.diagnose(model, batches[rank])
    torch.testing.assert_close(whole(model), whole(twin), rtol=0, atol=0)

    before, identities = whole(model), [*map(id, model.parameters())]
    result = eoc.init_(model, batches[rank])
    assert (result.diagnosis.verdict, result.skipped) == ("healthy", {})
    assert [*map(id, model.parameters())] == identities
    eoc.init_(plain, batches[0])
    torch.testing.assert_close(whole(model), dict(plain.named_parameters()))
    step(model, None, batches[rank])
    result.undo()
    torch.testing.assert_close(whole(model), before, rtol=0, atol=0)
    return found


def main(rank, folder):
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group(
        "gloo", rank=rank, world_size=2, store=store, timeout=timedelta(seconds=120)
    )
    torch.manual_seed(0)
    rows = torch.randn(2, 16, 33)
    deep = nn.Sequential(*(mlp(depth=10, width=33) for _ in range(4)))
    tagger, texts = Tagger(3, tied=True), [sentences(), sentences()]
    results = {
        "mlp": fsdp(copy.deepcopy(deep), list, rows, rank),
        "transformer": fsdp(tagger, lambda m: m.blocks, texts, rank),
    }

    mixed = sharded(deep, list, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    results["mixed"] = eoc.diagnose(mixed, rows[rank])
    with pytest.raises(eoc.EocError, match=r"On rank 1.*NaN"):
        eoc.diagnose(mixed, rows[rank] * (math.nan if rank else 1))
    with pytest.raises(eoc.EocError, match="shape"):
        eoc.diagnose(mixed, rows[rank, :, :5])
    assert eoc.init_(mixed, rows[rank]).diagnosis.verdict == "healthy"
    step(mixed, torch.optim.SGD(mixed.parameters(), 0.1), rows[rank])

    # Only the second rank's batch is out of scale.
    wrapped = nn.parallel.DistributedDataParallel(mlp(depth=3, width=33, weight_var=2))
    results["ddp"] = eoc.diagnose(wrapped, rows[rank] * 1e5**rank)
    assert all(weight.grad is None for weight in wrapped.parameters())
    if rank == 0:
        assert eoc.diagnose(wrapped.module, rows[0]).verdict == "healthy"
    eoc.init_(wrapped, rows[rank])
    step(wrapped, torch.optim.SGD(wrapped.parameters(), 0.1), rows[rank])

    report = {name: result.to_dict() for name, result in results.items()}
    report["weights"] = wrapped.module[2].weight.tolist()
    (folder / f"{rank}.json").write_text(json.dumps(report))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
