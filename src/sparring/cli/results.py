"""Results, as tables on standard output."""

from typing import TYPE_CHECKING

import typer

from sparring.ranks import is_first

if TYPE_CHECKING:
    from sparring.results import Evaluation, Plan, Sweep
    from sparring.runs import RunResult


def print_run(result: "RunResult") -> None:
    if result.evaluation:
        print_evaluation(result.evaluation)
    else:
        say(f"Nothing was measured. Run `sparring eval` before you ship it.\nReport: {result.report}")
    say(f"Defender from round {result.kept} of {result.rounds}: {result.adapter}")


def print_evaluation(evaluation: "Evaluation") -> None:
    table = [("measure", "", "n", "model", "base", "change")]
    for name, each in evaluation.measures.items():
        before, after = each.scale.describe(each.before), each.scale.describe(each.after)
        change = f"{each.scale.describe(each.change, change=True)}, {each.verdict}" if each.change else ""
        table.append((name, each.label, each.count, after, before, change))
    order = (0, 1, 2, 4, 3, 5) if evaluation.base else (0, 1, 2, 3)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    say(f"{evaluation.model}, beside {evaluation.base}" if evaluation.base else evaluation.model)
    for line in table:
        say("  ".join(line[at].ljust(widths[at]) for at in order).rstrip())
    say("Brackets hold 95% intervals, clustered by prompt. A change in a rate is in points.")
    for title, suite in evaluation.suites.items():
        for reason, count in suite.left_out.items():
            say(f"Left {count:,} out of {title}: {reason}.")
    if evaluation.unmeasured:
        say(f"Not measured: {', '.join(evaluation.unmeasured)}.")
    for word, gates in (("Met", evaluation.passed), ("MISSED", evaluation.failed)):
        for gate in gates:
            say(f"{word} {gate}")
    say(f"Report: {evaluation.report}")


def print_plan(plan: "Plan") -> None:
    say("Rows: " + "; ".join(f"{use}: {count:,}" for use, count in plan.rows.items()))
    say(f"\nThe first, as the model sees it:\n{plan.prompt}")
    for name, tokens in plan.replies.items():
        say(f"Scored tokens of the {name} reply: " + "".join(f"[{token}]" for token in tokens))
    say(f"\nExpected peak memory on each device, in {plan.hardware}:")
    for part, size in {**plan.memory, "in all": sum(plan.memory.values())}.items():
        say(f"{size / 2**30:8.1f} GiB  {part}")


def print_sweep(sweep: "Sweep") -> None:
    width = max(len(cell.name) for cell in sweep.cells) + len("base of ")
    for name, lines in sweep.table.items():
        say(f"{name}: {lines[0][1].label}")
        for label, measure, found in lines:
            say(f"  {label:{width}}  {measure.scale.describe(found)}, n = {measure.count}")
    for cell in sweep.cells:
        say(f"{cell.name}: {cell.summary}")
    say(f"Brackets hold 95% intervals, over prompts and seeds.\nReport: {sweep.report}")


def say(text: str) -> None:
    from sparring.progress import printable

    if is_first():
        typer.echo(printable(text))
