"""Each fault gives a clear message, and leaves the last good state usable."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from test_runs import outcome, settings, snapshot, train  # noqa: F401
from tiny import write_rows

from sparring import Run, SparringError
from sparring.engine import Engine

# ruff: noqa: F811

RANDOM_KILLER = """
import json, os, random, signal, sys, time, sparring

settings, draw = json.loads(sys.argv[1]), random.Random(0)
sparring.train(sparring.Config(**settings), progress=False)  # Each child then finds the imports done.
run, commit = sparring.Run(settings["out"]), sparring.Run.commit
for _ in range(50):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        def announcing(self, log, state):
            os.write(writer, b"%d " % log.metrics["round"])
            commit(self, log, state)
        sparring.Run.commit = announcing
        sparring.train(sparring.Config(**settings | {"rounds": 100_000}), progress=False)
    os.close(writer)
    begun = os.read(reader, 99)
    time.sleep(draw.choice([0.003, 0.05]) * draw.random())  # The short waits end inside a save.
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    begun = int((begun + os.read(reader, 9999)).split()[-1])
    assert run.rounds_done() in (begun - 1, begun)
"""

LONG_RUN = """
import json, sys, psutil, sparring
commit, used = sparring.Run.commit, []
sparring.Run.commit = lambda *arguments: commit(*arguments) or used.append(psutil.Process().memory_info().rss)
sparring.train(sparring.Config(**json.loads(sys.argv[1])), progress=False)
print(max(used[400:]) - max(used[:100]))
"""


def script(text, settings):
    command = [sys.executable, "-c", text, json.dumps(settings, default=str)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, env=os.environ | {"OMP_NUM_THREADS": "1"}).stdout


def test_50_kills_at_random_moments_lose_at_most_the_round_in_progress(settings, tmp_path):
    script(RANDOM_KILLER, settings)
    settings["rounds"] = Run(settings["out"]).rounds_done() + 1
    unbroken = settings | {"out": tmp_path / "unbroken"}
    script(
        "import json, sys, sparring\nfor each in json.loads(sys.argv[1]): sparring.train(sparring.Config(**each))",
        [settings, unbroken],
    )
    assert outcome(settings["out"]) == outcome(unbroken["out"])


def test_memory_and_checkpoints_stay_flat_over_500_rounds(settings):
    safeguards = {"method": "balanced", "guard_every": 50, "refusal_budget": 100, "drift_budget": 1e6}
    assert (
        int(
            script(
                LONG_RUN,
                settings
                | safeguards
                | {"rounds": 500, "prompts_per_round": 1, "k": 2, "attack_tokens": 4, "reply_tokens": 2},
            )
        )
        < 8 * 2**20
    )
    assert len(list(settings["out"].glob("*.safetensors"))) == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_command_cleanly(number, settings):
    flags = [f"--{name}={settings[name]}" for name in ("model", "data", "out", "method")]
    command = [sys.executable, "-m", "sparring", "train", *flags, "--k=2", "--prompts-per-round=1", "--rounds=100000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not (settings["out"] / "checkpoint.previous.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
        said = process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number and "Stopped." in said and "Traceback" not in said
    assert Run(settings["out"]).rounds_done() >= 1 and not (settings["out"] / ".scratch").exists()


@pytest.mark.parametrize("room", [100, 3000, 20_000])
def test_a_full_disk_is_named_and_the_run_carries_on_later(room, settings, tmp_path):
    train(settings, rounds=2)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(SparringError, match=r"Cannot write .*File too large"):
            train(settings)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Run(settings["out"]).result().rounds == 2
    assert outcome(train(settings).folder) == outcome(train(settings, out=tmp_path / "unbroken").folder)


@pytest.mark.parametrize("damage", [lambda old: old[:1000], lambda old: old[:-1] + bytes([old[-1] ^ 1]), lambda _: b""])
def test_a_damaged_checkpoint_costs_one_round(damage, settings, tmp_path):
    file = train(settings, rounds=2).folder / "checkpoint.safetensors"
    file.write_bytes(damage(file.read_bytes()))
    assert outcome(train(settings).folder) == outcome(train(settings, out=tmp_path / "unbroken").folder)


def test_two_damaged_checkpoints_are_named_and_kept(settings):
    for file in (folder := train(settings).folder).glob("*.safetensors"):
        os.truncate(file, 1000)
    before = snapshot(folder)
    with pytest.raises(SparringError, match=r"checkpoint\.safetensors is damaged"):
        train(settings, rounds=4)
    assert snapshot(folder) == before


def test_a_loss_that_is_not_finite_never_reaches_the_checkpoint(settings, monkeypatch):
    before, backward = outcome(train(settings, rounds=2).folder), Engine.backward
    monkeypatch.setattr(
        Engine, "backward", lambda self, name, groups, _: backward(self, name, groups, lambda _, x: x.sum() / 0)
    )
    with pytest.raises(SparringError, match="not finite"):
        train(settings)
    assert outcome(settings["out"]) == before


def test_a_run_outlives_its_judge_going_down(settings, server):
    settings |= {"method": "apl-rm", "judge": {"kind": "endpoint", "model": "m", "url": server.url, "retries": 0}}
    server.answer = lambda _: "safe"
    train(settings, rounds=1)
    server.answer = lambda _: (503, {})
    with pytest.raises(SparringError, match=r"The judge .* failed"):
        train(settings)
    assert Run(settings["out"]).rounds_done() == 1
    server.answer = lambda _: "safe"
    assert train(settings).rounds == 3


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo" if "gated" in self.path else "RepoNotFound")
        self.end_headers()

    do_GET = do_HEAD


def test_a_gated_or_missing_model_is_named(tmp_path):
    attempt = """
import json, sys, sparring
for model in ("someone/gated", "someone/missing"):
    try:
        sparring.train(sparring.Config(model=model, **json.loads(sys.argv[1])), progress=False)
    except sparring.SparringError as error:
        print(repr(str(error)))
"""
    with HTTPServer(("127.0.0.1", 0), Hub) as hub, pytest.MonkeyPatch.context() as patch:
        Thread(target=hub.serve_forever, daemon=True).start()
        patch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        patch.setenv("HF_HOME", str(tmp_path / "cache"))
        patch.delenv("HF_HUB_OFFLINE", raising=False)
        gated, missing = script(attempt, {"data": write_rows(tmp_path), "out": tmp_path / "run"}).decode().splitlines()
        hub.shutdown()
    assert "Cannot load someone/gated: You are trying to access a gated repo" in gated
    assert "someone/missing is not a local folder and is not a valid model identifier" in missing
