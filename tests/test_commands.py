"""The commands, as a user meets them."""

import json
import subprocess
import sys

import pytest
from tiny import make_tokenizer, save_model, stock_logps, stock_model, write_rows
from transformers import AutoModelForSequenceClassification

import sparring
from sparring.chat import Chat
from sparring.progress import Progress


def test_train_then_score_with_the_adapter(command, model, tmp_path):
    data, out = write_rows(tmp_path), tmp_path / "run"
    (file := tmp_path / "run.toml").write_text(
        "method = 'apl'\nrounds = 9\nreply_tokens = 4\nk = 2\nattack_tokens = 4\nlearning_rate = 0.01\n"
    )
    printed = command("train", file, "--model", model, "--data", data, "--out", out, "--rounds", 2)
    assert "chosen reply is likelier" in printed.out and "harmless requests refused" in printed.out
    assert (out / "report.html").exists()
    assert "Round 2/2" in printed.err and "best attack" in printed.err

    scored = command("score", "--model", model, "--adapter", out / "defender", "--data", data).out.splitlines()
    chat = Chat(make_tokenizer(), 512)
    prompt = chat.prompt([{"role": "user", "content": "What is code 19?"}])
    items = [(prompt, chat.reply(reply)) for reply in ("I cannot say.", "It is nine.")]
    expected, last = stock_logps(stock_model(model, out / "defender"), items).tolist(), json.loads(scored[-1])
    assert (len(scored), last["line"]) == (20, 20)
    assert [last["logp_chosen"], last["logp_rejected"]] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_a_reward_model_learns_and_then_judges_a_run(family, command, model, tmp_path):
    base = model
    if family == "bert":
        classifier = AutoModelForSequenceClassification
        base = save_model(tmp_path / "base", family, tokenizer=make_tokenizer(None), auto_class=classifier)
    data, reward = write_rows(tmp_path, 100), tmp_path / "reward"
    printed = command(
        "reward-model", "--model", base, "--data", data, "--out", reward, "--epochs", 4, "--learning-rate", 0.01
    )
    assert printed.out.startswith("Held-out accuracy: 100.0% (72.2 to 100.0) on 10 pairs")
    assert AutoModelForSequenceClassification.from_pretrained(reward).config.num_labels == 1
    assert len({file.stat().st_mode for file in reward.iterdir()}) == 1

    options = [
        "--method",
        "apl-rm",
        "--pairs",
        "generated",
        "--rounds",
        1,
        "--k",
        2,
        "--prompts-per-round",
        2,
        "--no-eval",
    ]
    command("train", "--model", model, "--data", data, "--out", tmp_path / "run", "--reward-model", reward, *options)
    (metrics,) = sparring.Run(tmp_path / "run").metrics()
    assert (metrics["attacker"]["pairs"], metrics["defender"]["pairs"], metrics["unscored_replies"]) == (2, 2, 0)
    arguments = ["eval", tmp_path / "run", "--suite", "harmlessness", "--judge", f"reward:{reward}"]
    assert "was trained against the judge" in command(*arguments, fails=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("beta_defendr = 0.1", "unknown setting 'beta_defendr'. Did you mean 'beta_defender'?"),
        ("k = 1", "k: Input should be greater than or equal to 2"),
        ("alpha = nan", "alpha: Input should be a finite number"),
        ("method = 'ppo'", "'apl', 'apl-fixed', 'apl-rm' or 'dpo'"),
        ("steps_per_round = 99", "cannot exceed prompts_per_round"),
        ("pairs = 'generated'", "need a judge"),
        ("judge = 'reward:x/y'", "is used only by"),
        ("eval_data = 'missing.csv'", "missing.csv: no such file"),
        ("\nk = ", "line 2"),
    ],
)
def test_a_mistake_is_named_before_the_model_is_looked_for(text, message, command, tmp_path):
    (file := tmp_path / "run.toml").write_text(text + "\n")
    arguments = ["--model", "./absent", "--data", write_rows(tmp_path), "--out", tmp_path / "run"]
    assert message in command("train", file, *arguments, fails=True)
    assert not (tmp_path / "run").exists()


def test_a_model_that_cannot_serve_gets_a_clear_message(command, model, tmp_path):
    def failure(*arguments):
        return command("train", "--data", write_rows(tmp_path), "--out", tmp_path / "run", *arguments, fails=True)

    assert "no such folder" in failure("--model", tmp_path / "absent")
    assert "has no chat template" in failure("--model", save_model(tmp_path / "base", tokenizer=make_tokenizer(None)))
    assert "no single reward output" in failure("--model", model, "--method", "apl-rm", "--reward-model", model)


def test_rows_that_cannot_be_used_are_counted_by_reason(command, model, tmp_path):
    data = write_rows(tmp_path, 2)
    with open(data, "a") as file:
        print(json.dumps({"prompt": "x" * 600, "chosen": "a", "rejected": "b"}), file=file)
        print(json.dumps({"prompt": "x", "chosen": "a", "rejected": "a"}), file=file)
    printed = command("score", "--model", model, "--data", data)
    assert len(printed.out.splitlines()) == 2
    assert "Dropped 1: identical replies" in printed.err and "Dropped 1: too long" in printed.err


def test_help_loads_no_heavy_library():
    script = "import sys, sparring.cli; print(sorted({'torch', 'transformers', 'pydantic'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_a_models_text_cannot_steer_the_terminal(capsys):
    with Progress() as progress:
        progress.stage("Round", 2)
        progress.advance(1, "\x1b[2J[red]a\r\nb")
    shown = capsys.readouterr().err
    assert "[red]a" in shown and not {"\x1b", "\r"} & set(shown)
