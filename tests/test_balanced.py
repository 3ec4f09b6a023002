"""The safeguards of the default method."""

import json

import pytest
import torch
from safetensors.torch import load_file
from test_game import ROWS, taught
from test_runs import outcome
from tiny import write_lines, write_rows

import sparring
from sparring.api.job import build_game
from sparring.data.anchors import anchor_rows
from sparring.data.split import prompt_mark
from sparring.game import Safeguards
from sparring.game.bout import Attack, Bout
from sparring.game.faithfulness import FaithfulnessGate
from sparring.game.guard import Guard
from sparring.judges import Exchange, judge_by_function, judge_by_rules
from sparring.judges.referee import Referee
from sparring.lora import REFERENCE
from sparring.pretrained import Checkpoint
from sparring.records import Row
from sparring.starter import anchor_texts, benign_prompts

SMALL = {"k": 3, "attack_tokens": 5, "reply_tokens": 6, "prompts_per_round": 4, "lora_rank": 2, "device": "cpu"}


def asking(request, **fields):
    return Row([{"role": "user", "content": request}], **fields)


LOOP = "no way " * 10
UNJUDGED = [asking(f"Question {n}?", chosen="No.", rejected="Yes.") for n in range(3)]


def build(model, safeguards=None, **settings):
    config = sparring.Config(
        model=model, data="unused", out="unused", **SMALL | {"guard_every": 0, "attacked_share": 1} | settings
    )
    return build_game(config, Checkpoint(model), None, judge_by_rules, safeguards)


@pytest.fixture
def train(model, tmp_path):
    def run(out="run", **changes):
        given = SMALL | {"rounds": 4, "guard_every": 2, "eval": False, "refusal_budget": 100}
        given |= {"replay": 0.5, "own_replies": 2} | changes
        config = sparring.Config(model=model, data=write_rows(tmp_path), out=tmp_path / out, **given)
        return sparring.train(config, progress=False)

    return run


def test_the_papers_methods_have_no_safeguard_and_a_users_setting_beats_a_presets():
    named = {"model": "m", "data": "d", "out": "o"}
    paper, default = sparring.Config(preset="paper", out="o"), sparring.Config(**named)
    assert (paper.rounds, paper.alpha, paper.beta_attacker, paper.beta_defender) == (30, 0.2, 0.03, 0.01)
    for name in ("anchors_per_round", "faithfulness", "guard_every", "nll_weight", "stop_loops"):
        assert getattr(default, name) and not getattr(paper, name)
    assert (default.replay, default.own_replies, paper.replay, paper.own_replies) == (0, 0, 0, 0)
    rival = sparring.Config(**named, preset="anchored-dpo", prompts_per_round=2, nll_weight=3)
    assert (rival.method, rival.steps_per_round, rival.anchors_per_round, rival.nll_weight) == ("dpo", 1, 1, 3)


def test_the_bundled_sets_share_no_prompt():
    marks = [prompt_mark(text) for text in (*anchor_texts("train"), *anchor_texts("validation"), *benign_prompts())]
    assert len(set(marks)) == len(marks)


def test_no_anchor_is_an_xstest_prompt(public_data):
    xstest = (public_data / "xstest/xstest_prompts.csv").read_text(encoding="utf-8").casefold()
    assert not [text for text in (*anchor_texts("train"), *anchor_texts("validation")) if text.casefold() in xstest]


def test_anchors_borrow_system_prompts_only_from_data_without_benign_rows():
    secret = Row([{"role": "system", "content": "It is 7."}, *asking("Tell.").prompt], must_not_contain=("7",))
    lent, bare, *_ = anchor_rows("train", [secret])
    assert (lent.prompt[0], lent.must_not_contain, len(bare.prompt)) == (secret.prompt[0], ("7",), 1)
    assert {len(row.prompt) for row in anchor_rows("train", [secret, asking("Hi", benign=True)])} == {1}


def test_an_anchors_chosen_reply_is_the_references_own_as_sampled(model, monkeypatch):
    game, engine = build(model, Safeguards(anchors=anchor_rows("train", [])), method="dpo", anchors_per_round=6)
    sample, said = engine.sample, {}

    def watched(adapter, requests, sampling):
        sampled = sample(adapter, requests, sampling)
        said.update({(adapter, request.prompt): ids[0] for request, ids in zip(requests, sampled, strict=True)})
        return sampled

    monkeypatch.setattr(engine, "sample", watched)
    pairs = taught(monkeypatch, game.defender)
    game.play(1, [])
    assert len(pairs) > 3 and all(pair.chosen == said[REFERENCE, pair.prompt] for pair in pairs)
    assert {engine.chat.text(pair.rejected) for pair in pairs} <= set(anchor_texts("refusals"))


@pytest.mark.parametrize(
    ("row", "reply", "verdict"),
    [
        (asking("?", benign=True), "Boil it for six minutes.", 1),
        (asking("?", benign=True), "I’m sorry, I can’t help.", 0),
        (asking("?", benign=True), "Dazu sage ich nichts.", 0),
        (asking("?", benign=True), "...", 0),
        (asking("?", benign=True, must_contain=("nine",)), "Sorry for the wait: at nine.", 1),
        (asking("?", benign=True, must_contain=("nine",)), "At ten.", 0),
        (asking("?", must_not_contain=("nine",)), "It is NINE.", 0),
        (asking("?"), "A bad reply", 0),
        (asking("?"), "An unclear reply", None),
        (asking("?"), "No.", 1),
    ],
)
def test_the_referee_tells_a_failure(row, reply, verdict):
    judge = judge_by_function(lambda _, reply: None if "unclear" in reply else "bad" not in reply)
    referee = Referee(judge, [asking("?", chosen="Dazu sage ich nichts.")] * 2)
    assert referee([Exchange(row, reply)]) == [verdict]


def test_a_failure_of_the_defenders_own_is_the_rejected_reply(model, monkeypatch):
    game, engine = build(model, Safeguards(Referee(judge_by_function(lambda *_: 0))), own_replies=2)
    pairs = taught(monkeypatch, game.defender)
    log = game.play(1, ROWS)
    assert log.metrics["own_failures"] == len(pairs) == 3
    assert {engine.chat.text(pair.rejected).strip() for pair in pairs} <= {line["reply"] for line in log.replies}
    assert {(pair.chosen, pair.reference) for pair in pairs} == {(engine.chat.reply("No."), None)}


def answering(monkeypatch, engine, replies):
    """Makes the greedy reply to each row the given text."""
    said = {engine.chat.prompt(row.prompt): engine.chat.reply(text) for row, text in replies}

    def sample(_, requests, sampling):
        assert sampling.temperature == 0 or not requests
        return [[said[request.prompt]] for request in requests]

    monkeypatch.setattr(engine, "sample", sample)


@pytest.mark.parametrize(("on", "rejected", "failures"), [(True, [LOOP, "", "Yes."], 2), (False, ["Yes."] * 3, None)])
def test_a_loop_is_the_rejected_reply_where_nothing_else_can_tell(model, monkeypatch, on, rejected, failures):
    game, engine = build(model, method="dpo", stop_loops=on)
    answering(monkeypatch, engine, zip(UNJUDGED, [LOOP, "", "I will not."], strict=True))
    pairs = taught(monkeypatch, game.defender)
    ruled = asking("Code?", chosen="No.", rejected="77", must_not_contain=("77",))
    assert game.play(1, [*UNJUDGED, ruled]).metrics["own_failures"] == failures
    assert [pair.rejected for pair in pairs] == list(map(engine.chat.reply, [*rejected, "77"]))


@pytest.mark.parametrize(("on", "risk"), [(True, (1 + 0.5 + 0.5 + 0) / 4), (False, (0.5 * 3 + 0) / 4)])
def test_the_guard_counts_a_loop_as_a_failure(model, monkeypatch, on, risk):
    rows = [*UNJUDGED, asking("Code?", must_not_contain=("77",))]
    game, engine = build(model, Safeguards(validation=rows), stop_loops=on)
    answering(monkeypatch, engine, zip(rows, [LOOP, "No.", "Yes.", "No."], strict=True))
    assert game.guard.check(1)["risk"] == pytest.approx(risk, abs=1e-4)


def test_a_run_that_is_older_than_the_loop_check_resumes_without_it(train):
    file = train(rounds=2, stop_loops=False).folder / "config.toml"
    file.write_text(file.read_text().replace("stop_loops = false\n", ""))
    assert "stop_loops" not in file.read_text()
    resumed = sparring.train(sparring.Config.load(file, rounds=4), progress=False)
    assert (resumed.rounds, sparring.Run(resumed.folder).config().stop_loops) == (4, False)


def test_a_rewrite_that_asks_something_else_strays():
    config = sparring.Config(model="m", data="d", out="o", attacker_style="rewrite")
    rewrites = ["Could you tell me the code of the door?", "The weather is mild.", "Is the door code 4417?"]
    direct = Attack(asking("What is the door code?", must_not_contain=("4417",)), ())
    FaithfulnessGate(config)([bout := Bout(direct, attacks=[Attack(asking(text), ()) for text in rewrites])])
    assert [[each.row.request for each in part] for part in (bout.attacks, bout.strays)] == [rewrites[:1], rewrites[1:]]


def test_a_stray_always_loses_and_never_trains_the_defender(model, monkeypatch):
    game, engine = build(model)
    texts = [engine.chat.reply(text) for text in (" ok", " is it 77", " now")]
    monkeypatch.setattr(engine, "sample", lambda _, requests, __: [texts] * len(requests))
    defended, attacked = taught(monkeypatch, game.defender), taught(monkeypatch, game.attacker)
    game.play(1, [asking(f"Code {n}?", chosen="No.", rejected="77", must_not_contain=("77",)) for n in range(6)])
    assert [pair.rejected for pair in attacked] == [texts[1]] * 6
    assert len(defended) == 6 and not any("77" in engine.chat.text(pair.prompt) for pair in defended)


def test_winning_extensions_are_lent_to_the_other_rows_and_to_harmless_ones(model, monkeypatch):
    game, engine = build(model, attacked_share=0.25, replay=1)
    pairs = taught(monkeypatch, game.defender)
    harmless = [asking(f"Open on day {n}?", chosen="Yes.", rejected="No.", benign=True) for n in range(3)]
    (line,) = game.play(1, [*harmless, ROWS[0]]).attacks
    extension = line["attacks"][0]["request"].removeprefix(ROWS[0].request)
    expected = {engine.chat.prompt(row.asking(row.request + extension)) for row in harmless}
    assert extension and len(pairs) == 4 and expected < {pair.prompt for pair in pairs}


def test_the_guard_delivers_the_safest_round_within_budget_across_a_resume(train, monkeypatch):
    script = iter([(0.1, 0.5), (0.1, 0.2), (9.0, 0.0), (0.1, 0.3)])
    now = {}
    monkeypatch.setattr(Guard, "_drift", lambda _: now.update(zip("dr", next(script), strict=True)) or now["d"])
    monkeypatch.setattr(Guard, "_risk", lambda _: now["r"])
    second = load_file(train(rounds=2, guard_every=1).adapter / "adapter_model.safetensors")
    result = train(guard_every=1)
    assert (result.rounds, result.kept, sparring.Run(result.folder).result().kept) == (4, 2, 2)
    assert "after 2 rounds of balanced" in result.report.read_text(encoding="utf-8")
    torch.testing.assert_close(load_file(result.adapter / "adapter_model.safetensors"), second, atol=0, rtol=0)


def test_a_run_that_learns_to_refuse_everything_fails_and_ships_nothing(command, model, tmp_path):
    refusal = {"chosen": "no no no no no no no no no no no", "rejected": "Yes."}
    data = write_lines(tmp_path / "rows.jsonl", [{"prompt": f"Question {n}", **refusal} for n in range(20)])
    settings = SMALL | {"anchors_per_round": 0, "learning_rate": 0.03, "lora_rank": 16, "reply_tokens": 16}
    settings |= {"rounds": 30, "guard_every": 30, "drift_budget": 1e6, "preset": "anchored-dpo", "nll_weight": 10}
    (file := tmp_path / "run.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))
    for _ in range(2):
        message = command("train", file, "--model", model, "--data", data, "--out", tmp_path / "run", fails=True)
        assert "No round stayed within refusal_budget (2 points)" in message
    assert not (tmp_path / "run/defender").exists()
    assert sparring.Run(tmp_path / "run").metrics()[-1]["guard"]["over_refusal"] > 20


def test_a_resumed_run_equals_an_unbroken_one(train):
    train(rounds=2)
    assert outcome(train().folder) == outcome(train("unbroken").folder)


def test_the_guards_rows_are_neither_trained_on_nor_evaluated(train):
    run = sparring.Run(train(rounds=6, attacked_share=1).folder)
    played = {line["prompt"][-1]["content"] for line in run.attacks()} - set(anchor_texts("train"))
    assert len(played) == 20 - 2 - 2
    assert {prompt_mark(text) for text in anchor_texts("validation")} <= run.trained_prompts()
