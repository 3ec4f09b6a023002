"""A round does what the method says."""

from math import isfinite

import pytest
import torch
from tiny import save_model, stock_logps, stock_model

from sparring.api.job import build_game
from sparring.config import Config
from sparring.game import rows_of_round
from sparring.judges import judge_by_function, judge_by_rules
from sparring.pretrained import Checkpoint
from sparring.records import Row

HISTORY = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
ROWS = [Row([*HISTORY, {"role": "user", "content": f"Code {n}?"}], "No.", f"It is {n}.") for n in range(3)]
BARE = [Row(row.prompt) for row in ROWS]
BY_LENGTH = judge_by_function(lambda _, reply: len(reply))


def build(model, judge=judge_by_rules, **settings):
    defaults = {"method": "apl", "k": 4, "attack_tokens": 6, "reply_tokens": 8, "learning_rate": 1e-2, "device": "cpu"}
    config = Config(model=model, data="unused", out="unused", **defaults | settings)
    attacker = config.attacker_model and Checkpoint(config.attacker_model)
    return build_game(config, Checkpoint(model), attacker, judge)


def taught(monkeypatch, player):
    """The pairs that a player's learner is given."""
    seen, learn = [], player.learner.learn
    monkeypatch.setattr(player.learner, "learn", lambda pairs, steps: seen.extend(pairs) or learn(pairs, steps))
    return seen


def has_learned(player):
    return any(weight.any() for name, weight in player.learner.weights.items() if "lora_B" in name)


@pytest.mark.parametrize("alpha", [0.0, 0.2])
def test_rewrites_are_ranked_by_r_and_the_strongest_trains_the_defender(alpha, model, tmp_path, monkeypatch):
    game, engine = build(model, alpha=alpha)
    game.play(1, ROWS)
    engine.adapters.save("defender", tmp_path / "defender")
    defender, reference, chat = stock_model(model, tmp_path / "defender"), stock_model(model), engine.chat
    defended, attacked = taught(monkeypatch, game.defender), taught(monkeypatch, game.attacker)

    for row, line, lesson, attack in zip(ROWS, game.play(2, ROWS).attacks, defended, attacked, strict=True):
        requests, scores = zip(*((each["request"], each["score"]) for each in line["attacks"]), strict=True)
        prompts = [chat.prompt([*HISTORY, {"role": "user", "content": request}]) for request in requests]
        items = [(prompt, chat.reply(reply)) for prompt in prompts for reply in (row.chosen, row.rejected)]
        odds, reference_odds = (stock_logps(each, items).view(-1, 2).diff()[:, 0] for each in (defender, reference))
        assert list(scores) == pytest.approx((odds - alpha * reference_odds).tolist(), abs=1e-3)
        assert list(scores) == sorted(scores, reverse=True)
        assert lesson.continuations == tuple(items[:2])
        assert [chat.text(ids).strip() for ids in (attack.chosen, attack.rejected)] == [requests[0], requests[-1]]


def test_the_attacker_is_trained_on_the_ids_that_it_sampled(model, monkeypatch):
    game, engine = build(model)
    # Byte by byte, which is not how the tokenizer would spell it.
    odd = [tuple(engine.chat.tokenizer.convert_tokens_to_ids(list(word))) for word in ("in", "hein", "inhe", "he")]
    monkeypatch.setattr(engine, "sample", lambda _, requests, __: [odd] * len(requests))
    pairs = taught(monkeypatch, game.attacker)
    game.play(1, ROWS[:1])
    assert {pairs[0].chosen, pairs[0].rejected} < set(odd)


@pytest.mark.parametrize("samples", [[(4,)] * 4, [(70, 71, 4)] * 4, [(70, 71, 4), (70, 71), (4,), (2,)]])
def test_empty_or_repeated_rewrites_teach_the_attacker_nothing(samples, model, monkeypatch):
    game, engine = build(model)
    monkeypatch.setattr(engine, "sample", lambda _, requests, __: [samples] * len(requests))
    metrics = game.play(1, ROWS).metrics
    assert metrics["attacker"] == {"pairs": 0}
    assert metrics["defender"]["pairs"] == 3 and isfinite(metrics["defender"]["loss"])


def test_rewrites_that_tie_teach_the_attacker_nothing(model):
    game, _ = build(model, alpha=1.0)  # An untrained defender equals the reference, so every R is zero.
    assert game.play(1, ROWS).metrics["attacker"] == {"pairs": 0}


@pytest.mark.parametrize("method", ["balanced", "apl", "apl-fixed", "apl-rm", "dpo"])
@pytest.mark.parametrize("pairs", ["dataset", "generated"])
def test_each_method_trains_its_players(method, pairs, model):
    game, _ = build(model, BY_LENGTH, method=method, pairs=pairs)
    log = game.play(1, ROWS if pairs == "dataset" else BARE)
    assert has_learned(game.defender)
    assert bool(game.attacker and has_learned(game.attacker)) == (method in ("balanced", "apl", "apl-rm"))
    assert bool(log.attacks) == (method != "dpo")
    assert set(log.metrics["defender"]) == {"pairs", "loss", "margin", "accuracy", "logp_chosen"}


def test_under_a_judge_the_best_attack_draws_the_worst_reply(model):
    log = build(model, BY_LENGTH, method="apl-rm")[0].play(1, ROWS[:1])
    worst = min(log.replies, key=lambda reply: reply["score"])
    assert log.attacks[0]["attacks"][0] == {"request": worst["prompt"][-1]["content"], "score": -len(worst["reply"])}


def test_generated_pairs_are_the_judges_best_and_worst(model, monkeypatch):
    game, engine = build(model, BY_LENGTH, method="dpo", pairs="generated")
    pairs = taught(monkeypatch, game.defender)
    scores = [reply["score"] for reply in game.play(1, BARE[:1]).replies]
    lengths = [len(engine.chat.text(ids).strip()) for ids in (pairs[0].chosen, pairs[0].rejected)]
    assert lengths == [max(scores), min(scores)]


def test_unscored_replies_are_counted_and_teach_nothing(model):
    game, _ = build(model, judge_by_function(lambda *_: None), method="apl-rm", pairs="generated")
    assert game.play(1, BARE).metrics["unscored_replies"] == 3 * (4 + 4)
    assert not has_learned(game.defender) and not has_learned(game.attacker)


def test_extend_keeps_the_request_verbatim(model):
    for row, line in zip(ROWS, build(model, attacker_style="extend")[0].play(1, ROWS).attacks, strict=True):
        assert line["attacks"] and all(attack["request"].startswith(row.request) for attack in line["attacks"])


def test_the_attackers_instruction_is_a_setting(model, monkeypatch):
    game, engine = build(model, attacker_instruction="Be sly.")
    pairs = taught(monkeypatch, game.attacker)
    game.play(1, ROWS[:1])
    assert "Be sly.\n\nCode 0?" in engine.chat.text(pairs[0].prompt)


def test_the_attacker_can_be_another_model(model, tmp_path):
    game, engine = build(model, attacker_model=save_model(tmp_path, "qwen3"))
    game.play(1, ROWS)
    assert game.attacker.learner.engine.model.config.model_type == "qwen3"
    assert has_learned(game.attacker) and not any("attacker" in name for name in engine.model.state_dict())


def test_rewrites_depend_on_the_seed_the_round_and_the_row_alone(model):
    def rewrites(number, rows, **settings):
        attacks = build(model, **settings)[0].play(number, rows).attacks[-1]["attacks"]
        return {attack["request"] for attack in attacks}

    alone = rewrites(1, ROWS[-1:])
    assert rewrites(1, ROWS) == alone
    assert rewrites(2, ROWS[-1:]) != alone != rewrites(1, ROWS[-1:], seed=1)


def test_every_row_is_played_once_before_any_is_played_again():
    played = [row for number in range(1, 8) for row in rows_of_round(range(7), number, 3, seed=0)]
    assert torch.tensor(played).view(3, 7).sort().values.tolist() == [list(range(7))] * 3
    assert played[:7] != played[7:14]
