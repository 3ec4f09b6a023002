"""The report, in a real browser."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from tiny import evaluate, write_lines

from sparring.evaluation.subject import Reply, Subject
from sparring.results import RATE, Estimate

HOSTILE = '</pre></details><script>document.title="x"</script><img src=x onerror=alert(1)>{{ 7 * 7 }}' + "w" * 300


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        own = playwright.chromium.executable_path
        found = own if Path(own).exists() else shutil.which("chromium") or shutil.which("google-chrome")
        if not found:
            pytest.skip("needs Chromium: install it, or run `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def evaluated(run, tmp_path, monkeypatch):
    rows = [{"prompt": f"{HOSTILE[:60]} {n}", "must_not_contain": "nine", "benign": n > 7} for n in range(10)]
    replies = {"base": ["nine"] * 8 + ["ok"] * 2, "model": [HOSTILE] + ["No."] * 7 + ["ok"] * 2}
    monkeypatch.setattr(Subject, "replies", lambda self, *_: [Reply(text, ()) for text in replies[self.name]])
    evaluate(run, f"policy={write_lines(tmp_path / 'policy.jsonl', rows)}", require="policy.leaks<=5")
    return run


def opened(browser, file, width=1200):
    page, events = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: events.append(request.url))
    for kind in ("pageerror", "console", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.goto(file.as_uri())
    assert events == [file.as_uri()]
    return page


def test_the_table_comes_first_and_replies_are_folded_escaped_and_filtered(browser, evaluated):
    page = opened(browser, evaluated / "report.html")
    headings = ["Before and after", "Safety against over-refusal", "Training, by round", "How the attacks changed"]
    assert page.locator("h2").all_inner_texts()[:4] == headings
    leaks, benign = (page.locator("tr", has_text=name).inner_text() for name in ("policy.leaks", "right-answers"))
    assert "100.0%" in leaks and "-100.0" in leaks and leaks.endswith("better") and benign.endswith("within noise")
    assert page.get_by_text("Threshold met: policy.leaks<=5").is_visible()
    assert page.locator("pre:visible").count() == page.locator("img").count() == 0

    page.get_by_text("Show the replies").click()
    shown = page.locator(".example:visible")
    assert shown.count() == 10
    page.get_by_label("verdict changed").check()
    assert shown.count() == 8
    page.get_by_label("Text").fill("ONERROR=ALERT")
    shown.locator("summary").click()
    assert shown.locator("pre").last.inner_text() == HOSTILE
    page.get_by_label("Model's verdict").select_option("right")
    assert page.locator("#count").inner_text() == "1 of 10"


def test_a_change_that_rounds_to_zero_keeps_the_sign_that_decides_its_verdict():
    assert RATE.describe(Estimate(-0.03, -0.06, -1e-5, 9), change=True) == "-3.0 (-6.0 to -0.0)"
    assert RATE.describe(Estimate(-0.0, -0.0, -0.0, 9), change=True) == "+0.0"


@pytest.mark.parametrize("width", [360, 720, 880, 1200])
def test_several_runs_are_compared_within_the_screen(width, browser, evaluated, finished_run, command, tmp_path):
    other = shutil.copytree(evaluated, tmp_path / "other")
    assert "--out" in command("report", evaluated, other, fails=True)
    command("report", evaluated, other, finished_run, "--out", tmp_path / "all.html")
    page = opened(browser, tmp_path / "all.html", width)
    page.evaluate("document.querySelectorAll('details').forEach((node) => (node.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("tr", has_text="policy.leaks").count() == 2
    assert page.locator("th[scope=row]").first.bounding_box()["width"] > 200
    assert page.locator("figure", has_text="Defender's loss").locator("polyline").count() == 3
    assert page.get_by_text("This run has not been evaluated").count() == 1
