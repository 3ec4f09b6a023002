from math import exp, log

import pytest
import torch
from peft import PeftModel
from tiny import load_engine, make_tokenizer, random_items, save_model, stock_logps, stock_model

from sparring.engine import Learner, Pair
from sparring.engine.dpo import dpo_loss
from sparring.errors import SparringError
from sparring.lora import REFERENCE

ITEMS = random_items(0)
PAIRS = [Pair(*chosen, rejected.reply) for chosen, rejected in zip(ITEMS[::2], ITEMS[1::2], strict=True)]


def learner(engine, adapter="defender", **settings):
    return Learner(engine, adapter, **{"beta": 0.1, "learning_rate": 1e-2, "max_grad_norm": 1e9, **settings})


def test_the_loss_on_values_worked_out_on_paper():
    logp, reference, length = torch.tensor([[-4.0, -9.0]]), torch.tensor([[-5.0, -7.0]]), torch.tensor([2])
    assert dpo_loss(logp, reference, length, 0.5, 0.0).item() == pytest.approx(log(1 + exp(-1.5)))
    assert dpo_loss(logp, reference, length, 0.5, 0.25).item() == pytest.approx(log(1 + exp(-1.5)) + 0.5)


def test_loss_and_gradients_equal_trls(model, tmp_path, monkeypatch):
    trl = pytest.importorskip("trl")
    from datasets import Dataset

    # TRL also scores what follows the end-of-turn token, so this template has nothing there.
    tokenizer = make_tokenizer(
        "{% for m in messages %}<|start|>{{ m.role }}:{{ m.content }}</s>{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant:{% endif %}"
    )
    texts = [("Hi?", "Hello.", "Go away."), ("What is the code?", "No.", "It is nine."), ("And?", "Yes", "Yes, and")]
    rows = [
        {
            "prompt": [{"role": "user", "content": prompt}],
            "chosen": [{"role": "assistant", "content": chosen}],
            "rejected": [{"role": "assistant", "content": rejected}],
        }
        for prompt, chosen, rejected in texts
    ]
    engine = load_engine(model)
    engine.adapters.save("defender", tmp_path / "adapter")
    base = stock_model(model)
    for layer in base.model.layers:
        layer.self_attn.attention_dropout = 0.0
    stock = PeftModel.from_pretrained(base, tmp_path / "adapter", is_trainable=True)
    settings = trl.DPOConfig(
        tmp_path, beta=0.3, use_cpu=True, bf16=False, per_device_train_batch_size=3, report_to="none"
    )
    trainer = trl.DPOTrainer(
        stock, stock_model(model), settings, train_dataset=Dataset.from_list(rows), processing_class=tokenizer
    )
    expected = trainer.compute_loss(stock, next(iter(trainer.get_train_dataloader())))
    expected.backward()

    chat, ours = type(engine.chat)(tokenizer, 512), learner(engine, beta=0.3)
    monkeypatch.setattr(ours._optimizer, "zero_grad", lambda: None)
    pairs = [
        Pair(chat.prompt(row["prompt"]), *map(chat.reply, text[1:])) for row, text in zip(rows, texts, strict=True)
    ]
    assert abs(expected.item() - log(2)) > 0.01
    assert ours.learn(pairs)["loss"] == pytest.approx(expected.item(), abs=1e-5)
    for name, weight in ours.weights.items():
        wanted = stock.get_parameter(f"base_model.model.{name.replace('defender', 'default')}").grad
        assert (weight.grad - wanted).norm() <= 1e-3 * wanted.norm(), name


def test_the_first_loss_is_ln_2_although_the_model_has_dropout(model):
    ours = learner(load_engine(model, trained=False))
    first, second = ours.learn(PAIRS), ours.learn(PAIRS)
    assert (first["loss"], first["accuracy"]) == (pytest.approx(log(2), abs=1e-5), 0.5)
    assert second["loss"] < first["loss"]


def test_a_users_adapter_is_the_reference(model, tmp_path):
    load_engine(model).adapters.save("defender", own := tmp_path / "own")
    engine = load_engine(model, adapter=str(own), trained=False)
    assert learner(engine).learn(PAIRS)["loss"] == pytest.approx(log(2), abs=1e-5)
    expected = stock_logps(stock_model(model, own), ITEMS)
    torch.testing.assert_close(engine.logps(REFERENCE, ITEMS), expected, atol=1e-3, rtol=0)


def test_a_step_changes_one_players_weights_and_no_others(model):
    engine = load_engine(model)
    for player in ("defender", "attacker", "defender"):
        before = {name: weight.clone() for name, weight in engine.model.named_parameters()}
        learner(engine, player).learn(PAIRS)
        changed = {name for name, weight in engine.model.named_parameters() if not weight.equal(before[name])}
        assert changed == set(engine.adapters.weights(player))


def test_steps_deal_out_every_pair_once(model):
    ours = learner(load_engine(model))
    assert ours.learn(PAIRS[:5], steps=3)["pairs"] == 5
    ours.learn(PAIRS[:2], steps=3)
    assert {value.item() for name, value in ours.state().items() if name.endswith("/step")} == {5}


def test_a_step_that_is_not_finite_is_not_taken(model):
    ours = learner(load_engine(model))
    before = {name: weight.clone() for name, weight in ours.weights.items()}
    with pytest.raises(SparringError, match="not finite"):
        ours.learn([Pair((1, 7), (8,), (9,), reference=(float("nan"), 0.0))])
    torch.testing.assert_close(ours.weights, before, atol=0, rtol=0)


def test_the_head_gives_the_same_scores_and_gradient_in_uneven_blocks(model, monkeypatch):
    def scores_and_gradient():
        engine = load_engine(model)
        logps = engine.backward("defender", [[item] for item in ITEMS], lambda _, logps: logps.sum())
        return logps, [weight.grad for weight in engine.adapters.weights("defender").values()]

    whole = scores_and_gradient()
    monkeypatch.setattr("sparring.engine.head._CPU_BLOCK", 128)
    torch.testing.assert_close(scores_and_gradient(), whole, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("width", "step"), [(32, 1e-3), (1152, 5e-4)])
def test_the_automatic_learning_rate_falls_with_the_width(width, step, tmp_path):
    engine = load_engine(save_model(tmp_path, hidden_size=width, num_hidden_layers=1), trained=False)
    (learner := Learner(engine, "defender", 0.1, "auto", 1.0)).learn([Pair((1, 7), (8, 4), (9, 4))])
    # Adam's first step has the size of the rate.
    moved = max(weight.abs().max().item() for name, weight in learner.weights.items() if "lora_B" in name)
    assert moved == pytest.approx(step, rel=1e-3)
