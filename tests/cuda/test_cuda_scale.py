"""The default method and the ways to save memory, on a GPU."""

import pytest
import torch
from tiny import save_model, write_rows

import sparring

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("way", [None, "full_finetune", "load_in_4bit", "activation_checkpointing"])
def test_balanced_trains_resumes_and_exports(way, tmp_path):
    if way == "load_in_4bit":
        pytest.importorskip("bitsandbytes")
    model = save_model(tmp_path / "model", hidden_size=64, intermediate_size=64)
    settings = {"model": model, "data": write_rows(tmp_path), "out": tmp_path / "run", "learning_rate": 3e-3}
    settings |= {"refusal_budget": 100, "drift_budget": 100, "eval": False, **({way: True} if way else {})}
    for rounds in (2, 4):
        result = sparring.train(sparring.Config(**settings, rounds=rounds), progress=False)
    assert sparring.Run(result.folder).metrics()[-1]["defender"]["margin"] > 0
    exported = sparring.export(sparring.ExportConfig(run=result.folder, out=tmp_path / "export"), progress=False)
    assert exported.drift < exported.effect
