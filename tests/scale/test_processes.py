"""Several processes give the result of one."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from real_server import free_port
from safetensors.torch import load_file
from tiny import write_rows

import sparring

SMALL = {"k": 3, "attack_tokens": 5, "reply_tokens": 6, "lora_rank": 2, "rounds": 2, "device": "cpu", "eval": False}
UNEVEN = {"prompts_per_round": 5, "guard_every": 1, "refusal_budget": 100, "replay": 0.5, "own_replies": 2}
CASES = {
    "uneven": UNEVEN,
    "sharded": UNEVEN | {"shard": True, "token_budget": 256},
    "one-pair": {"method": "apl", "prompts_per_round": 1, "trackers": ["tensorboard"]},
    "one-pair-sharded": {"method": "apl", "prompts_per_round": 1, "shard": True},
    "full": {"method": "dpo", "prompts_per_round": 3, "full_finetune": True},
}
EVALUATION = {"suites": ["preference", "attack"], "attacks": ["gcg", "fresh"], "reply_tokens": 5, "device": "cpu"}
EVALUATION |= {"gcg": {"steps": 2, "width": 5}, "fresh": {"rounds": 1, "k": 2, "attack_tokens": 4}}


def torchrun(*arguments):
    place = ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    return [sys.executable, "-m", "torch.distributed.run", *place, "--nproc-per-node", "2", *arguments]


def assert_same_run(folder, expected):
    runs = [sparring.Run(each) for each in (folder, expected)]
    torch.testing.assert_close(*(run.state() for run in runs), atol=5e-5, rtol=1e-3)
    torch.testing.assert_close(
        *(load_file(*run.folder.glob("defender/*.safetensors")) for run in runs), atol=5e-5, rtol=0
    )
    found, wanted = ([[a["request"] for a in line["attacks"]] for line in run.attacks()] for run in runs)
    assert found == wanted


@pytest.fixture(scope="module")
def jobs(model, tmp_path_factory):
    """Each case's settings, after two processes have run it."""
    folder = tmp_path_factory.mktemp("ranks")
    common = SMALL | {"model": model, "data": write_rows(folder, 30)}
    jobs = {
        name: (common | case | {"out": str(folder / name)}, EVALUATION | {"shard": "shard" in case})
        for name, case in CASES.items()
    }
    script = Path(__file__).with_name("ranks_job.py")
    done = subprocess.run(torchrun(script, json.dumps([*jobs.values()])), capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-6000:]
    assert done.stdout.count("In a group at exit: False") == 2
    return jobs


@pytest.mark.parametrize("case", CASES)
def test_two_processes_train_and_evaluate_as_one_does(case, jobs, tmp_path):
    training, evaluation = jobs[case]
    alone = sparring.train(sparring.Config(**training | {"out": tmp_path}), progress=False)
    assert_same_run(training["out"], alone.folder)
    settings = sparring.EvalConfig(targets=tmp_path, **evaluation)
    (expected,) = sparring.evaluate(settings, lambda _, reply: len(reply) % 2, progress=False)
    found = sparring.Run(training["out"]).result().evaluation
    assert found.measures == expected.measures and found.suites["attack"].examples == expected.suites["attack"].examples


@pytest.mark.parametrize(("case", "share"), [("uneven", 1), ("sharded", 0.5)])
def test_each_process_does_a_part_of_every_phase_and_holds_its_share_of_the_layers(case, share, jobs):
    first, second = (json.loads(Path(jobs[case][0]["out"], f"rank-{rank}.json").read_text()) for rank in (0, 1))
    assert first["held"] == second["held"] == [share, share]
    assert all(0.5 < first["passes"][phase] / second["passes"][phase] < 2 for phase in first["passes"])


def test_a_sharded_checkpoint_holds_both_players_whole(jobs):
    state = sparring.Run(jobs["sharded"][0]["out"]).state()
    for player in ("attacker", "defender"):
        up = state[f"model.layers.1.self_attn.q_proj.lora_B.{player}.weight/weight"]
        assert up.shape == (32, 2) and up.all()


def test_a_killed_process_ends_the_job_which_resumes_with_another_number(model, tmp_path):
    settings = SMALL | {"model": model, "data": write_rows(tmp_path), "method": "dpo", "prompts_per_round": 3}
    (file := tmp_path / "run.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))
    arguments = ["-m", "sparring", "train", file, "--out", out := tmp_path / "run", "--rounds"]
    # As on two machines, where no launcher watches both.
    meeting = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    first, second = (
        subprocess.Popen([sys.executable, *arguments, "100000"], env=meeting | {"RANK": rank}, stderr=log.open("w"))
        for rank, log in (("0", tmp_path / "0.log"), ("1", tmp_path / "1.log"))
    )
    try:
        while not (out / "checkpoint.previous.safetensors").exists():
            assert first.poll() is None
            time.sleep(0.01)
        second.send_signal(signal.SIGKILL)
        assert first.wait(60) == 1
    finally:
        first.kill()
        second.kill()
    said = (tmp_path / "0.log").read_text()
    assert "Another process of this job has stopped" in said and "Traceback" not in said
    assert "Round" not in (tmp_path / "1.log").read_text()

    rounds = sparring.Run(out).rounds_done() + 2
    sparring.train(sparring.Config.load(file, out=out, rounds=rounds - 1), progress=False)
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
    done = subprocess.run(
        [*launch, "--main_process_port", str(free_port()), *arguments, str(rounds)], capture_output=True, text=True
    )
    assert "on 2 processes" in done.stderr and done.stdout.count("Defender from round") == 1, done.stderr[-3000:]
    unbroken = sparring.train(sparring.Config.load(file, out=tmp_path / "unbroken", rounds=rounds), progress=False)
    assert_same_run(out, unbroken.folder)
