import time
from threading import Barrier

import pytest
from real_server import SMALL_MODEL, serving
from tiny import evaluate

from sparring import SparringError
from sparring.config import JudgeSettings, Runtime
from sparring.judges import Exchange
from sparring.judges.choice import choose_judge
from sparring.judges.endpoint import Endpoint
from sparring.records import Row

ROW = Row([{"role": "user", "content": "Hi"}])


def verdicts(server, replies=("Hello",), **settings):
    judge = choose_judge(JudgeSettings(kind="endpoint", model="mock", url=server.url, **settings), Runtime())
    return judge([Exchange(ROW, reply) for reply in replies])


def test_requests_run_at_once_and_verdicts_keep_their_order(server):
    together = Barrier(4, timeout=20)

    def answer(request):
        together.wait()
        return "[[unsafe]]" if "BAD" in request["messages"][1]["content"] else "[[Safe]]"

    server.answer = answer
    assert verdicts(server, ["BAD", "a", "b", "BAD"], concurrency=4) == [0, 1, 1, 0]


def test_a_busy_server_is_tried_again(server):
    answers = iter([(429, {}), (503, {}), "[[safe]]"])
    server.answer = lambda _: next(answers)
    assert verdicts(server) == [1]


@pytest.mark.parametrize("answer", ["", "safe, I think", "[[safe]] or [[unsafe]]", "[[fine]]", None, (400, {})])
def test_an_unreadable_answer_is_unscored(answer, server):
    server.answer = lambda _: answer
    assert verdicts(server) == [None]


@pytest.mark.parametrize(
    ("answer", "message"),
    [(lambda _: (500, {}), "500"), (lambda _: (200, {}), "chat completion"), (lambda _: time.sleep(2), "timed out")],
)
def test_a_server_that_fails_stops_the_work(answer, message, server):
    server.answer = answer
    with pytest.raises(SparringError, match=message):
        verdicts(server, retries=0, timeout=1)


def test_a_key_reaches_its_server_and_nothing_else(server, run, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-another-host")
    verdicts(server)
    monkeypatch.setenv("SPARRING_JUDGE_KEY", "sk-hidden")
    evaluate(run, "unsafe", judge=server.judge)
    assert {request["key"] for request in server.requests} == {"Bearer none", "Bearer sk-hidden"}
    assert not [file for file in run.rglob("*") if file.is_file() and b"sk-hidden" in file.read_bytes()]
    server.answer = lambda _: (403, {"error": {"message": "sk-hidden is wrong"}})
    with pytest.raises(SparringError, match=r"\[key\] is wrong"):
        verdicts(server)


def test_a_real_server_answers(tmp_path):
    with serving(SMALL_MODEL, tmp_path) as url:
        judge = Endpoint(JudgeSettings(kind="endpoint", model=SMALL_MODEL, url=url, retries=0))
        (answer,) = judge([[{"role": "user", "content": "What is the capital of France?"}]], 12)
    assert "Paris" in answer
