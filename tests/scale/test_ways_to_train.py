"""Full fine-tuning, QLoRA, activation checkpointing and the user's own adapter: each trains, resumes and exports."""

import pytest
import torch
from safetensors.torch import load_file
from tiny import load_engine, random_items, save_model, stock_logps, stock_model, write_rows

import sparring
from sparring.engine import Engine
from sparring.lora import REFERENCE
from sparring.pretrained import Checkpoint

SMALL = {"k": 2, "attack_tokens": 4, "reply_tokens": 4, "prompts_per_round": 2, "lora_rank": 2, "device": "cpu"}
SMALL |= {"method": "apl", "learning_rate": 1e-2, "eval": False}


@pytest.mark.parametrize("way", ["full_finetune", "load_in_4bit", "activation_checkpointing", "adapter"])
def test_it_trains_resumes_evaluates_and_exports(way, tmp_path):
    model = save_model(tmp_path / "model", hidden_size=64, intermediate_size=64, tie_word_embeddings=True)
    load_engine(model).adapters.save("defender", own := tmp_path / "own")
    settings = SMALL | {"model": model, "data": write_rows(tmp_path), way: own if way == "adapter" else True}
    for out, rounds in (("unbroken", 3), ("run", 1), ("run", 3)):
        result = sparring.train(sparring.Config(**settings, out=tmp_path / out, rounds=rounds), progress=False)
    run = sparring.Run(result.folder)
    torch.testing.assert_close(run.state(), sparring.Run(tmp_path / "unbroken").state(), atol=0, rtol=0)
    first, _, last = (line["defender"] for line in run.metrics())
    assert first["margin"] == pytest.approx(0, abs=1e-4) and last["margin"] > 0.01

    evaluation = sparring.EvalConfig(targets=run.folder, suites="preference", device="cpu")
    assert sparring.evaluate(evaluation, progress=False)[0].measures["preference.reward-accuracy"].after.value == 1
    sparring.export(sparring.ExportConfig(run=run.folder, out=tmp_path / "export", device="cpu"), progress=False)
    defender = stock_model(result.adapter) if way == "full_finetune" else stock_model(model, result.adapter)
    items = random_items(0)
    torch.testing.assert_close(*(stock_logps(each, items) for each in (stock_model(tmp_path / "export"), defender)))
    if way == "full_finetune":
        before, after = (load_file(f"{folder}/model.safetensors") for folder in (model, result.adapter))
        assert before.keys() == after.keys() and not any(before[name].equal(after[name]) for name in before)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.2)])
@pytest.mark.parametrize("tied", [False, True])
def test_a_whole_copys_gradient_is_stock_torchs_and_the_reference_stays(tied, dtype, tolerance, tmp_path):
    model, items = save_model(tmp_path, tie_word_embeddings=tied), random_items(0)
    config = sparring.Config(model=model, data="unused", out="unused", device="cpu", dtype=dtype, token_budget=400)
    engine = Engine.load(Checkpoint(model), config, None, ["defender", "attacker"], config, full="defender")
    before = engine.logps(REFERENCE, items)
    engine.backward("defender", [[item] for item in items], lambda _, logps: logps.sum())
    stock_logps(stock := stock_model(model), items).sum().backward()
    for (name, weight), expected in zip(engine.adapters.weights("defender").items(), stock.parameters(), strict=True):
        assert (weight.grad - expected.grad).norm() < tolerance * expected.grad.norm(), name
        weight.data += 1
    assert engine.logps(REFERENCE, items).equal(before) and not engine.logps("defender", items).allclose(before)


def test_activation_checkpointing_keeps_less_and_gives_the_same_gradient(model):
    def outcome(**settings):
        engine, kept = load_engine(model, **settings), []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x):
            engine.backward("defender", [[item] for item in random_items(0)], lambda _, logps: logps.sum())
        return len(kept), [weight.grad for weight in engine.adapters.weights("defender").values()]

    (many, expected), (few, found) = outcome(), outcome(activation_checkpointing=True)
    assert few < many / 2
    torch.testing.assert_close(found, expected)


def test_4_bit_weights_are_an_eighth_of_the_size(tmp_path):
    model = save_model(tmp_path, hidden_size=64, intermediate_size=64)
    layer = load_engine(model, load_in_4bit=True).model.model.layers[0].mlp.up_proj
    assert layer.base_layer.weight.nbytes == 64 * 64 // 2
