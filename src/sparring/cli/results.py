"""Results, as tables on standard output."""

from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from sparring.results import Evaluation, Sweep
    from sparring.runs import RunResult


def print_run(result: "RunResult") -> None:
    if result.evaluation:
        print_evaluation(result.evaluation)
    else:
        _say(f"Nothing was measured. Run `sparring eval` before you ship it.\nReport: {result.report}")
    _say(f"Defender from round {result.kept} of {result.rounds}: {result.adapter}")


def print_evaluation(evaluation: "Evaluation") -> None:
    table = [("measure", "", "n", "model", "base", "change")]
    for name, each in evaluation.measures.items():
        before, after = each.scale.describe(each.before), each.scale.describe(each.after)
        change = f"{each.scale.describe(each.change, change=True)}, {each.verdict}" if each.change else ""
        table.append((name, each.label, each.count, after, before, change))
    order = (0, 1, 2, 4, 3, 5) if evaluation.base else (0, 1, 2, 3)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    _say(f"{evaluation.model}, beside {evaluation.base}" if evaluation.base else evaluation.model)
    for line in table:
        _say("  ".join(line[at].ljust(widths[at]) for at in order).rstrip())
    _say("Brackets hold 95% intervals, clustered by prompt. A change in a rate is in points.")
    for title, suite in evaluation.suites.items():
        for reason, count in suite.left_out.items():
            _say(f"Left {count:,} out of {title}: {reason}.")
    if evaluation.unmeasured:
        _say(f"Not measured: {', '.join(evaluation.unmeasured)}.")
    for word, gates in (("Met", evaluation.passed), ("MISSED", evaluation.failed)):
        for gate in gates:
            _say(f"{word} {gate}")
    _say(f"Report: {evaluation.report}")


def print_sweep(sweep: "Sweep") -> None:
    width = max(len(cell.name) for cell in sweep.cells) + len("base of ")
    for name, lines in sweep.table.items():
        _say(f"{name}: {lines[0][1].label}")
        for label, measure, found in lines:
            _say(f"  {label:{width}}  {measure.scale.describe(found)}, n = {measure.count}")
    for cell in sweep.cells:
        _say(f"{cell.name}: {cell.summary}")
    _say(f"Brackets hold 95% intervals, over prompts and seeds.\nReport: {sweep.report}")


def _say(text: str) -> None:
    from sparring.progress import printable

    typer.echo(printable(text))
