import json

import pytest
import torch
from huggingface_hub import ModelCard
from peft import AutoPeftModelForCausalLM
from tiny import CHATML, evaluate, random_items, stock_logps, stock_model
from transformers import AutoTokenizer

import sparring


@pytest.mark.parametrize("adapter", [False, True])
def test_an_export_holds_the_defender_alone_with_all_that_a_server_needs(adapter, command, model, run, tmp_path):
    evaluate(run, "preference")
    out = tmp_path / "out"
    assert "No logit differs" in command("export", run, out, *["--adapter"] * adapter).out
    served = AutoPeftModelForCausalLM.from_pretrained(out) if adapter else stock_model(out)
    expected = stock_logps(stock_model(model, run / "defender"), items := random_items(0))
    torch.testing.assert_close(stock_logps(served, items), expected, atol=1e-3, rtol=0)
    assert AutoTokenizer.from_pretrained(out).chat_template == CHATML
    assert json.loads((out / "generation_config.json").read_text())["eos_token_id"] == [2, 4]
    assert not any(b"attacker" in file.read_bytes() for file in out.iterdir())
    assert len({file.stat().st_mode for file in out.iterdir()}) == 1
    card = ModelCard.load(out / "README.md")
    assert card.data.pipeline_tag == "text-generation" and "| chosen reply is likelier | held-out |" in card.text
    assert "Not measured: over-refusal" in card.text and str(tmp_path.parent) not in card.content


def test_a_low_precision_merge_shows_its_drift(run, tmp_path):
    whole, low = (
        sparring.export(sparring.ExportConfig(run=run, out=tmp_path / dtype, dtype=dtype), progress=False)
        for dtype in ("float32", "bfloat16")
    )
    assert whole.drift < 1e-8 < low.drift < low.effect
    card = (tmp_path / "bfloat16/README.md").read_text(encoding="utf-8")
    assert low.summary in card and "has not been evaluated" in card


def test_an_export_that_lost_the_adapter_is_not_written(command, run, tmp_path, monkeypatch):
    monkeypatch.setattr("peft.LoraModel.merge_and_unload", lambda self, **_: self.unload())
    assert "Nothing was written" in command("export", run, tmp_path / "new/out", fails=True)
    assert not any((tmp_path / "new").iterdir())


def test_a_folder_in_use_and_a_model_that_is_no_run_are_refused(command, model, run, tmp_path):
    assert "is in use" in command("export", run, run, fails=True)
    assert "is not a run folder" in command("export", model, tmp_path / "out", fails=True)
