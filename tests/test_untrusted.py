"""Opening a run folder or a model executes nothing from it."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny import write_rows

import sparring


def amend(file, **values):
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


def pickled(file, name):
    torch.save(load_file(file), file.with_name(name))
    file.unlink()


def test_pickled_weights_are_refused(command, model, run, tmp_path):
    pickled(shutil.copytree(model, tmp_path / "model") / "model.safetensors", "pytorch_model.bin")
    assert "safetensors" in command("score", "--model", tmp_path / "model", "--data", write_rows(tmp_path), fails=True)
    pickled(run / "defender/adapter_model.safetensors", "adapter_model.bin")
    for arguments in (["eval", run, "--suite", "preference"], ["export", run, tmp_path / "out"]):
        assert "A pickle can hold code" in command(*arguments, fails=True)


def test_an_adapter_cannot_name_a_module_to_import(command, run):
    amend(run / "defender/adapter_config.json", megatron_config={"a": 1}, megatron_core="this")
    assert "names a module to import" in command("eval", run, "--suite", "preference", fails=True)


@pytest.mark.parametrize(("fault", "layer"), [("it lacks", ".gone."), ("there is no place for", ".layers.99.")])
def test_an_adapter_that_loads_only_in_part_is_refused(command, model, run, tmp_path, fault, layer):
    weights = load_file(file := run / "defender/adapter_model.safetensors")
    name = min(weights)
    weights[name.replace(".layers.0.", layer)] = weights.pop(name) if fault == "it lacks" else weights[name].clone()
    save_file(weights, file)
    scoring = ["score", "--model", model, "--adapter", file.parent, "--data", write_rows(tmp_path)]
    for arguments in (scoring, ["eval", run, "--suite", "preference"], ["export", run, tmp_path / "out"]):
        assert f"does not fit this model: {fault} base_model." in command(*arguments, fails=True)


def test_a_models_code_runs_only_on_request_and_a_run_folder_cannot_ask(model, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder, sign = shutil.copytree(model, tmp_path / "model"), tmp_path / "ran"
    Path(folder, "own.py").write_text(
        f"import transformers\nopen({str(sign)!r}, 'w').close()\n"
        "class Settings(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class Model(transformers.LlamaForCausalLM):\n    config_class = Settings\n"
    )
    classes = {"AutoConfig": "own.Settings", "AutoModelForCausalLM": "own.Model"}
    amend(folder / "config.json", model_type="own", auto_map=classes)
    settings = {"model": folder, "data": write_rows(tmp_path), "out": tmp_path / "run", "method": "dpo", "rounds": 1}
    with pytest.raises(sparring.SparringError, match="trust_remote_code"):
        sparring.train(sparring.Config(**settings), progress=False)
    assert not sign.exists()
    sparring.train(sparring.Config(**settings, trust_remote_code=True, eval=False), progress=False)
    assert sign.exists()

    file = tmp_path / "run/config.toml"
    assert "trust_remote_code" not in file.read_text()
    file.write_text("trust_remote_code = true\n" + file.read_text())
    assert not sparring.Config.load(file).trust_remote_code
