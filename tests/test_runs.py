"""Nothing is lost, and nothing is overwritten."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from math import log
from pathlib import Path

import pytest
from tiny import load_engine, save_model, write_rows

import sparring
from sparring import Run, SparringError


@pytest.fixture
def settings(model, tmp_path):
    small = {"k": 3, "attack_tokens": 5, "prompts_per_round": 2, "rounds": 3, "lora_rank": 2, "device": "cpu"}
    small |= {"method": "apl", "eval": False, "reply_tokens": 4}
    return {"model": model, "data": write_rows(tmp_path), "out": tmp_path / "run", "learning_rate": 1e-2, **small}


def train(settings, **changes):
    return sparring.train(sparring.Config(**settings | changes), progress=False)


def outcome(folder):
    """All of a run but its timings."""
    run = Run(folder)
    lines = [{**json.loads(line), "seconds": None} for line in (run.folder / "metrics.jsonl").read_text().splitlines()]
    names = ("defender/adapter_model.safetensors", "attacks.jsonl", "result.json")
    state = {name: tensor.tolist() for name, tensor in run.state().items()}
    return lines, state, [(run.folder / name).read_bytes() for name in names]


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name != ".lock"}


def test_added_rounds_give_the_unbroken_run(settings, tmp_path):
    train(settings, rounds=1)
    assert outcome(train(settings).folder) == outcome(train(settings, out=tmp_path / "unbroken").folder)


def test_the_reference_stays_the_users_adapter_after_a_resume(settings, tmp_path):
    load_engine(settings["model"]).adapters.save("defender", tmp_path / "own")
    settings["adapter"] = tmp_path / "own"
    train(settings, rounds=1)
    lines, *_ = resumed = outcome(train(settings).folder)
    assert resumed == outcome(train(settings, out=tmp_path / "unbroken").folder)
    assert [line["defender"]["loss"] == pytest.approx(log(2), abs=1e-5) for line in lines] == [True, False, False]


KILLER = """
import json, os, signal, sys, sparring, sparring.api.job

settings, calls = json.loads(sys.argv[1]), 0

def dying(call):
    def wrapped(*arguments, **options):
        global calls
        if (calls := calls + 1) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return call(*arguments, **options)
    return wrapped

def killed(after, out):
    global fatal
    if not (child := os.fork()):
        fatal, os.fsync, os.replace, os.rename = after, dying(os.fsync), dying(os.replace), dying(os.rename)
        sparring.train(sparring.Config(**settings | {"out": out}), progress=False)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return bool(status)

# Each child then finds the imports done.
sparring.train(sparring.Config(**settings | {"out": settings["out"] + "-first"}), progress=False)
moment = 1
while killed(moment, out := f"{settings['out']}/{moment}"):
    assert not killed(0, out)
    moment += 1
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kill_at_every_step_of_every_save_loses_nothing(settings):
    settings |= {"rounds": 2, "out": str(settings["out"])}
    subprocess.run(
        [sys.executable, "-c", KILLER, json.dumps(settings)], check=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    *killed, unbroken = sorted(Path(settings["out"]).iterdir(), key=lambda folder: int(folder.name))
    assert len(killed) > 15
    for folder in killed:
        assert outcome(folder) == outcome(unbroken), folder.name


def test_the_command_resumes_after_kill_9_and_refuses_a_second_process(settings, tmp_path):
    settings["rounds"] = 30
    (file := tmp_path / "run.toml").write_text(
        "".join(f"{k} = {json.dumps(v, default=str)}\n" for k, v in settings.items())
    )
    command = [sys.executable, "-m", "sparring", "train", file]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not (settings["out"] / "checkpoint.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(SparringError, match="Another process"):
                train(settings)
        finally:
            process.kill()
    assert "Resuming after round" in subprocess.run(command, check=True, capture_output=True, text=True).stderr
    assert outcome(settings["out"]) == outcome(train(settings, out=tmp_path / "unbroken").folder)


def test_a_finished_run_is_left_as_it_is(settings, tmp_path):
    result = train(settings, eval=True)
    before = snapshot(result.folder)
    assert train(settings) == train(settings, eval=True) == result
    (tmp_path / "other").mkdir()
    refusals = {
        "k was 3 and is now 4": {"k": 4},
        "the content of data differs": {"data": write_rows(tmp_path / "other", chosen="Never.")},
        "the content of model differs": {"model": save_model(tmp_path / "model", seed=1)},
        "rounds is 2, but 3 are done": {"rounds": 2},
    }
    for message, changes in refusals.items():
        with pytest.raises(SparringError, match=message):
            train(settings, **changes)
    assert snapshot(result.folder) == before


def test_a_run_resumes_from_its_own_config_after_its_data_has_moved(settings, tmp_path):
    folder = train(settings).folder
    moved = shutil.move(settings["data"], tmp_path / "moved.jsonl")
    assert (
        sparring.train(sparring.Config.load(folder / "config.toml", data=moved, rounds=4), progress=False).rounds == 4
    )


def test_a_folder_of_other_files_is_refused(settings, tmp_path):
    with pytest.raises(SparringError, match="not a run's"):
        train(settings, out=tmp_path)


def test_a_run_of_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "config.toml").write_text("format_version = 99\n")
    with pytest.raises(SparringError, match="Upgrade Sparring"):
        Run(tmp_path).config()


def test_a_run_in_format_1_opens_whole_and_carries_on(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "copy"))
    run = Run("run")
    assert run.result().rounds == run.rounds_done() == len(run.metrics()) == 2
    assert run.result().evaluation.measures["preference.accuracy"].after.n == 2
    assert "chosen reply is likelier" in sparring.write_report(["run"]).read_text(encoding="utf-8")
    stored = snapshot(run.folder / "eval")
    (again,) = sparring.evaluate(sparring.EvalConfig(targets="run", suites="preference", device="cpu"), progress=False)
    assert again.suites["preference"].measures["accuracy"].after.n == 2
    assert stored[run.folder / "eval/logps.jsonl"] == (run.folder / "eval/logps.jsonl").read_bytes()
    sparring.train(sparring.Config.load("run/config.toml", rounds=3), progress=False)
    assert run.metrics()[2]["defender"]["loss"] == pytest.approx(1.80588, abs=1e-4)


def test_a_run_in_format_2_opens_whole_and_carries_on(tmp_path, monkeypatch):
    samples = Path(__file__).parent
    monkeypatch.chdir(shutil.copytree(samples / "format-1", tmp_path / "copy", ignore=shutil.ignore_patterns("run")))
    run = Run(shutil.copytree(samples / "format-2/run", "run"))
    assert (run.result().rounds, run.result().kept, run.config().method) == (2, run.state()["kept/round"], "balanced")
    assert run.result().evaluation.measures["preference.accuracy"].after.n == 2
    assert "Guard: drift" in sparring.write_report(["run"]).read_text(encoding="utf-8")
    assert sparring.export(sparring.ExportConfig(run="run", out="export"), progress=False).effect > 0
    assert sparring.train(sparring.Config.load("run/config.toml", rounds=3), progress=False).rounds == 3
