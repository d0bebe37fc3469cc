import base64
import dataclasses
import re
from collections import OrderedDict
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import eoc
from eoc.core.style import PHASE_COLOURS
from eoc.report import Section, Table, describe, to_html

SCRIPT = "<script>alert(1)</script>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, sorted(name for name, _ in attributes)))
        self.links += [value for name, value in attributes if name in ("src", "srcset", "href")]

    def handle_data(self, data):
        self.text += data


def stack(depth):
    return nn.Sequential(*[m for _ in range(depth) for m in (nn.Linear(8, 8), nn.Tanh())])


@pytest.mark.parametrize("name", [SCRIPT, r'"><b>{{7*7}} $\frac$ 层'])
def test_a_modules_name_stays_text(name):
    model = nn.Sequential(OrderedDict([("a", nn.Linear(4, 4)), (name, nn.Linear(4, 4))]))
    nn.init.constant_(model[1].weight, torch.nan)
    html = to_html(eoc.diagnose(model, torch.randn(8, 4)), title=name)
    page = Page(html)
    assert page.text.count(name) >= 4
    assert not {"script", "b"} & {tag for tag, _ in page.tags}
    assert html.isascii()


@given(st.text(min_size=1) | st.text("<>&\"'/=a \x1b\ud800", min_size=1))
def test_no_text_changes_the_structure(text):
    def tags(text):
        table = Table(
            text,
            pd.DataFrame([[text]], columns=pd.Index([text], object), dtype=object),
            meanings={text: text},
        )
        section = Section(text, text, text, [text], [text], text, {text: text}, [text], [], [table])
        return Page(to_html(section, section, title=text)).tags

    assert tags(text) == tags("plain")


def test_a_deep_network_reads_verdict_then_plot_then_a_short_table():
    model = stack(1000)
    nn.init.constant_(model[1234].weight, torch.nan)
    result = eoc.diagnose(model, torch.randn(8, 8))
    html = to_html(result)
    order = [html.index(part) for part in ("<h2>Nonfinite", "What to do", "<img", "<table")]
    assert order == sorted(order)
    unfolded = re.sub("<details>.*?</details>", "", html, flags=re.S)
    assert unfolded.count("<tr") <= 25
    assert '<tr class="marked"><td class="t">1234</td>' in unfolded
    assert html.count("<tr") > len(result.layers)
    assert len(html) < 2e6


def test_every_kind_of_result_on_one_page_that_fetches_nothing():
    x = torch.randn(200, 8)
    monitor = eoc.Monitor(stack(2), x)
    monitor.measure(0)
    results = [
        eoc.init_(stack(2), x),
        eoc.stability(lambda x: 3.2 * x * (1 - x), torch.tensor([0.3])),
        eoc.information_plane(stack(1), x, x[:, 0] > 0),
        eoc.meanfield.solve("tanh", 4.0),
        eoc.depth.singular_values(stack(1), x),
        monitor,
        eoc.Estimate(1.0, 0.1),
    ]
    html = to_html(*results)
    links = Page(html).links
    assert links[: len(results)] == [f"#result-{i + 1}" for i in range(len(results))]
    pictures = [link.removeprefix("data:image/png;base64,") for link in links[len(results) :]]
    assert [base64.b64decode(picture)[1:4] for picture in pictures] == [b"PNG"] * 12
    assert "url(" not in html
    assert plt.get_fignums() == []


def test_every_phase_has_words_and_its_own_colour():
    diagnosis = eoc.diagnose(stack(1), torch.randn(8, 8))
    stability = eoc.stability(lambda x: x / 2, torch.ones(1))
    results = [dataclasses.replace(diagnosis, verdict=name) for name in eoc.training.VERDICTS]
    results += [dataclasses.replace(stability, phase=name) for name in eoc.training.PHASES]
    sections = [dataclasses.replace(describe(result), pictures=[]) for result in results]
    assert {section.phase for section in sections} == set(PHASE_COLOURS)
    for section in sections:
        assert section.headline.lower().startswith(section.phase.replace("_", " "))
        assert f"--phase: {PHASE_COLOURS[section.phase]}" in to_html(section)


def test_one_sample_claims_nothing_of_differences_between_inputs():
    one, many = (describe(eoc.diagnose(stack(1), torch.randn(n, 8))) for n in (1, 8))
    assert ["between inputs" in section.findings[0] for section in (one, many)] == [False, True]


def test_an_unreliable_figure_says_so_in_its_headline():
    section = describe(eoc.info.Information(3.0, "a count", "ceiling", "Use more rows."))
    assert ("cannot be trusted" in section.headline, section.advice) == (True, ["Use more rows."])


@pytest.mark.parametrize("results", [(), ("text",), ([eoc.Estimate(1.0, 0.1)],)])
def test_what_is_no_result(results):
    with pytest.raises(eoc.EocError, match="result"):
        to_html(*results)
