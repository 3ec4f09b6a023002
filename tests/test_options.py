"""The dry run, the trackers and the extras."""

import shutil

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import stock_model, write_rows

import sparring


def test_a_dry_run_needs_no_weights_and_writes_nothing(command, model, tmp_path):
    bare = shutil.copytree(model, tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    printed = command(
        "train", "--model", bare, "--data", write_rows(tmp_path), "--out", tmp_path / "run", "--dry-run"
    ).out
    assert "to train on: 16" in printed and "<|start|>user\nWhat is code" in printed and "GiB  in all" in printed
    assert "rejected reply: [I][t][ ][i][s][ ][n][in][e][.][<|end|>]\n" in printed
    assert not (tmp_path / "run").exists()


def test_the_estimate_counts_the_weights_and_what_a_checkpoint_holds(model, run):
    memory = sparring.dry_run(sparring.Run(run).config(), progress=False).memory
    assert memory["weights"] == sum(weight.nbytes for weight in stock_model(model).parameters())
    saved = sum(tensor.nbytes for name, tensor in sparring.Run(run).state().items() if not name.endswith("step"))
    assert memory["players and their optimizers"] == saved * 4 / 3  # Gradients are not saved.


def test_metrics_reach_tensorboard_and_wandb_across_a_resume_and_no_text_does(command, model, tmp_path, monkeypatch):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "CACHE_DIR": str(tmp_path)}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    flags = [
        "--model",
        model,
        "--data",
        write_rows(tmp_path),
        "--out",
        out := tmp_path / "run",
        "--method",
        "apl",
        "--k",
        2,
    ]
    for rounds in (1, 2):
        command("train", *flags, "--no-eval", "--rounds", rounds, "--tracker", "tensorboard", "--tracker", "wandb")
    events = EventAccumulator(str(out / "tensorboard")).Reload().Scalars("defender/loss")
    losses = {line["round"]: line["defender"]["loss"] for line in sparring.Run(out).metrics()}
    assert {event.step: event.value for event in events} == pytest.approx(losses)
    logs = list(out.glob("wandb/offline-run-*/*.wandb"))
    assert len({log.name for log in logs}) == 1
    assert all(b"defender/loss" in log.read_bytes() and b"best attack" not in log.read_bytes() for log in logs)


@pytest.mark.parametrize(("flag", "extra"), [("--load-in-4bit", "4bit"), ("--tracker=wandb", "wandb")])
def test_a_missing_extra_names_its_install_command(flag, extra, command, monkeypatch):
    monkeypatch.setattr("sparring.extras.find_spec", lambda _: None)
    message = command("train", "--model", "m", "--data", "d", "--out", "o", flag, fails=True)
    assert f"pip install 'sparring[{extra}]'" in message
