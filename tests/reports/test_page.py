import re

import numpy as np
import pytest

from gsnhv_jax.reports.page import Curves, Picture, Section, overview, round_down, write_report


@pytest.mark.parametrize(
    ("value", "rounded"), [(1, 1), (1.9, 1), (4.99, 2), (75, 50), (1000, 1000), (0.3, 0.2)]
)
def test_round_numbers(value, rounded):
    assert round_down(value) == pytest.approx(rounded)


@pytest.mark.parametrize(("extent", "text", "percent"), [(None, "20 µm", 20), ((80_000, 40_000), "5 mm", 25)])
def test_the_scale_bar_is_as_long_as_it_says(tmp_path, extent, text, percent):
    picture = Picture(np.zeros((200, 400, 3), np.uint8), mpp=0.25, extent=extent)
    sections = [Section("Shown", "", [picture]), Section("Left out", "", [])]
    write_report(tmp_path / "r.html", title="t", subtitle="", headline={}, sections=sections, provenance={})
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    ((width, label),) = re.findall(r'class="scale" style="width: ([\d.]+)%">([^<]+)', page)
    assert (float(width), label) == (percent, text)
    assert re.findall("<h2>(.*?)</h2>", page) == ["Shown", "How this was made"]


def test_curves_share_their_axes_and_pass_over_what_is_not_finite(tmp_path):
    series = {"train": ([0, 5, 10], [4, np.nan, 2]), "validation": ([5], [0]), "none": ([], [])}
    sections = [Section("", "", [Curves("Loss", series, "step"), Curves("Empty", {}, "step")])]
    write_report(tmp_path / "r.html", title="t", subtitle="", headline={}, sections=sections, provenance={})
    lines = re.findall('points="(.*?) "', (tmp_path / "r.html").read_text(encoding="utf-8"))
    assert lines == ["0.0,0.0 280.0,60.0", "140.0,120.0"]


def test_the_overview_greys_what_was_not_analysed(analysed):
    thumbnail = np.full((20, 40, 3), (200, 100, 150), np.uint8)
    rgb = overview(analysed((4000, 2000), 0.5, thumbnail=thumbnail, mask=[[False, True]])).rgb
    assert np.ptp(rgb[10, 10]) == 0
    assert tuple(rgb[10, 30]) == tuple(thumbnail[10, 10]) == (200, 100, 150)


@pytest.mark.parametrize(("provenance", "predicted"), [({}, False), ({"model": {"name": "default"}}, True)])
def test_only_a_model_s_page_calls_itself_predictions(tmp_path, provenance, predicted):
    write_report(tmp_path / "r.html", title="t", subtitle="", headline={}, sections=[], provenance=provenance)
    assert ("a model's predictions" in (tmp_path / "r.html").read_text(encoding="utf-8")) == predicted
