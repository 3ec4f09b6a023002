import shutil
import sys
from functools import cache
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def public_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the public data sets in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def family_model(tmp_path_factory):
    """The folder of a tiny random model of a family."""
    from tiny import save_model

    return cache(lambda family: save_model(tmp_path_factory.mktemp(family), family))


@pytest.fixture(scope="session")
def model(family_model):
    return family_model("llama")


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `sparring` in this process. Returns what it printed, or the message of an expected failure."""
    from sparring.cli import main

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["sparring", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        assert bool(stop.value.code) == fails, stop.value.code
        return stop.value.code if fails else capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def finished_run(model, tmp_path_factory):
    """A tiny run, whose defender differs from its base. Tests that write to it take the `run` fixture."""
    from tiny import write_rows

    import sparring

    folder = tmp_path_factory.mktemp("finished")
    small = {"k": 2, "attack_tokens": 4, "rounds": 2, "prompts_per_round": 2, "learning_rate": 0.02, "eval": False}
    config = sparring.Config(
        method="apl", model=model, data=write_rows(folder), out=folder / "run", device="cpu", **small
    )
    return sparring.train(config, progress=False).folder


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture
def server():
    """An OpenAI-compatible mock. `answer(request)` gives a reply's text, or a status and a body."""
    from mock_endpoint import MockEndpoint

    with MockEndpoint() as endpoint:
        yield endpoint
