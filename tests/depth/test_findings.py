import json
import math

import pytest
import torch
from torch import nn

import eoc
from eoc.depth import Finding, checks
from eoc.report import to_html
from tests.models import Wrapped, mlp


def scaled(decades):
    return nn.Sequential(*(Wrapped(lambda _, x: x * 10 ** (decades / 8)) for _ in range(4)))


def test_a_sound_model_has_none():
    assert eoc.diagnose(mlp(depth=3), torch.randn(16, 32)).findings == ()


def test_a_warning_leaves_the_verdict_alone():
    result = eoc.diagnose(scaled(5.7), torch.randn(16, 32))
    assert [(f.code, f.severity) for f in result.findings] == [("exploding", "warning")]
    assert (result.verdict, result.culprit) == ("healthy", None)
    result.check()


def test_two_faults_are_both_found_and_shown_everywhere():
    model = Wrapped(
        lambda m, x: m.head(m.body(x).detach()), body=mlp(depth=40), head=nn.Linear(32, 2)
    )
    result = eoc.diagnose(model, torch.randn(16, 32))
    assert [f.code for f in result.findings] == ["ordered", "gradient-cut"]
    first = result.findings[0]
    assert (result.verdict, result.culprit) == ("ordered", first.where)
    assert (result.finding, result.advice) == (first.message, first.fix)
    stored = json.loads(json.dumps(result.to_dict()))["findings"]
    assert [Finding(**fields) for fields in stored] == [*result.findings]
    for text in (str(result), to_html(result)):
        assert "gradient-cut" in text
        assert "Remove the cut" in " ".join(text.split())


def test_a_nan_is_one_finding_and_not_one_for_each_effect():
    model = mlp(nn.ReLU, 12, 32, 2)
    model[10].weight.data[0, 0] = math.nan
    findings = eoc.diagnose(model, torch.randn(16, 32)).findings
    assert [(f.code, f.where) for f in findings] == [("nonfinite", "10")]


def test_a_new_check_is_one_line_and_errors_come_first(monkeypatch):
    def check(trace):
        yield Finding("mine", "error", trace.layers[0].call.name, "It is so.", "Change it.")

    monkeypatch.setattr(checks, "CHECKS", [*checks.CHECKS, (check, "faulty")])
    result = eoc.diagnose(scaled(5.7), torch.randn(16, 32))
    assert [f.code for f in result.findings] == ["mine", "exploding"]
    assert (result.verdict, result.culprit, result.marginal) == ("faulty", "0", False)
    assert eoc.training.VERDICTS[-1] == "faulty"
    with pytest.raises(eoc.EocError, match="Change it"):
        result.check()
