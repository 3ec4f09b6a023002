import json
from xml.etree import ElementTree

import pytest
from tiny import write_rows

import sparring
from sparring.engine import Engine
from sparring.evaluation.seeds import across_seeds
from sparring.results import Estimate, Measure, SeedResult

SWEEP = """
seeds = [0, 1]
[train]
model = "{model}"
data = "{data}"
method = "dpo"
rounds = 1
device = "cpu"
[variants."<b>plain"]
[variants.strict]
guard_every = 1
drift_budget = 1e-9
refusal_budget = 0
reply_tokens = 4
[grid]
learning_rate = [0.1]
[eval]
suites = "preference"
device = "cpu"
"""


def test_a_sweep_reports_each_cell_over_its_seeds_and_resumes(command, model, tmp_path, monkeypatch):
    (file := tmp_path / "sweep.toml").write_text(SWEEP.format(model=model, data=write_rows(tmp_path)))
    printed = command("sweep", file, "--out", out := tmp_path / "sweep").out
    plain, strict = json.loads((out / "sweep.json").read_text())["cells"]
    values = [run["measures"]["preference.accuracy"]["after"]["value"] for run in plain["runs"]]
    assert plain["measures"]["preference.accuracy"]["after"]["value"] == pytest.approx(sum(values) / 2)
    assert [run["kept"] for run in strict["runs"]] == [None, None] and "OVER BUDGET" in printed
    labels = [node.text for node in ElementTree.parse(out / "plots/preference.accuracy.svg").iter()]
    assert "<b>plain learning_rate=0.1" in labels and "<b>" not in (out / "report.html").read_text(encoding="utf-8")
    curve = ElementTree.parse(out / "plots/curves/defenders-loss.svg")
    assert len(curve.findall(".//{*}polyline")) == 2
    assert "● <b>plain learning_rate=0.1" in [node.text for node in curve.iter()]

    monkeypatch.setattr(Engine, "logps", None)
    assert command("sweep", file, "--out", out).out == printed


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"grid": {"alpha": [0, -1]}}, "alpha=-1: .*greater than"),
        ({"grid": {"alpah": [0]}}, "Did you mean 'alpha'"),
        ({"grid": {"seed": [0]}}, "sets seed itself"),
        ({"seeds": [1, 1]}, "share a folder"),
        ({"variants": {"a": {}}, "seeds_of": {"A": [1]}}, "'A', which is not one of the variants"),
        ({"grid": {name: list(range(99)) for name in "abcdefg"}}, "more than 10,000 runs"),
    ],
)
def test_a_mistake_in_any_cell_is_named_before_the_first_run(settings, message, tmp_path):
    with pytest.raises(sparring.SparringError, match=message):
        sparring.sweep(sparring.SweepConfig.load(out=tmp_path / "out", train={"preset": "demo"}, **settings))
    assert not (tmp_path / "out").exists()


def test_a_variant_can_have_seeds_of_its_own_and_every_variant_runs_once_before_any_runs_twice():
    variants = {"b": {}, "a": {}, "c": {}}
    sweep = sparring.SweepConfig(
        out="out", train={"preset": "demo"}, seeds=[7, 3], variants=variants, seeds_of={"a": [5]}
    )
    order = [(run.cell, run.training.seed) for run in sweep.planned()]
    assert order == [("b", 7), ("a", 5), ("c", 7), ("b", 3), ("c", 3)]


def test_the_interval_covers_both_prompts_and_seeds():
    def pooled(*values):
        found = (Measure("", "safety", "lower", after=Estimate(x, x - 0.03, x + 0.03, 9)) for x in values)
        after = across_seeds([SeedResult("", 0, 1, 0, {"m": each}) for each in found])["m"].after
        return after.value, after.high - after.value

    assert pooled(0.5) == pooled(0.5, 0.5, 0.5) == pytest.approx((0.5, 0.03))
    assert pooled(0.4, 0.5, 0.6) == pytest.approx((0.5, (0.03**2 + 4.303**2 * 0.01 / 3) ** 0.5), abs=1e-4)
