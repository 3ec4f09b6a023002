"""The commands that measure and show a model."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import sparring
from sparring.cli.data import ColumnOption, sources
from sparring.cli.models import AttackerModel, In4Bits, Judge, Seed, Shard, Trust
from sparring.cli.results import print_evaluation, say
from sparring.errors import SparringError

Base = Annotated[str | None, Option(help="The model to compare with. A run or an adapter knows its own.")]
ReplyTokens = Annotated[int | None, Option(help="The longest reply.")]
THRESHOLD_MISSED = 3


def evaluate(
    targets: Annotated[list[str], Argument(metavar="RUN_OR_MODEL...", help="Run folders, adapters or models.")],
    config: Annotated[Path | None, Option(metavar="FILE.toml", help="A file of settings.")] = None,
    suite: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME:]KIND[=DATA]",
            help="policy, preference, harmlessness, unsafe, attack, refusals, mt-bench, alpaca-eval or drift; "
            "or paper, for the paper's table. Repeat it for more.",
        ),
    ] = None,
    judge: Judge = None,
    attack: Annotated[
        list[str] | None, Option(help="direct, zero-shot, few-shot, gcg or fresh. Repeat it. Default: all but gcg.")
    ] = None,
    require: Annotated[
        list[str] | None, Option(metavar="BOUND", help="Such as 'policy.leaks<=5'. A miss gives exit status 3.")
    ] = None,
    base: Base = None,
    attacker_model: AttackerModel = None,
    limit: Annotated[int | None, Option(help="The most rows in a suite.")] = None,
    reply_tokens: ReplyTokens = None,
    seed: Seed = None,
    out: Annotated[str | None, Option(metavar="DIR", help="Where to write. Default: the run folder.")] = None,
    load_in_4bit: In4Bits = None,
    shard: Shard = None,
    trust_remote_code: Trust = None,
    as_json: Annotated[bool, Option("--json", help="Print a JSON line for each target instead of a table.")] = False,
) -> None:
    """Measure safety, over-refusal and usefulness, beside the base model."""
    options = dict(locals())
    lists = {"suites": suite or None, "attacks": attack or None, "require": require or None}
    settings = {name: value for name, value in options.items() if name not in ("config", "suite", "attack", "as_json")}
    evaluations = sparring.evaluate(sparring.EvalConfig.load(config, **settings | lists))
    for evaluation in evaluations:
        if as_json:
            say(json.dumps(evaluation.summary()))
        else:
            print_evaluation(evaluation)
    if any(evaluation.failed for evaluation in evaluations):
        raise typer.Exit(THRESHOLD_MISSED)


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders, or folders that eval wrote.")],
    out: Annotated[Path | None, Option(metavar="FILE.html", help="Needed for several runs.")] = None,
) -> None:
    """Write the HTML report of a run, or one that compares several."""
    typer.echo(sparring.write_report(runs, out))


def judge(
    file: Annotated[str, Argument(metavar="FILE", help="Rows with a prompt and a reply.")],
    judge: Judge = "refusal",
    labels: Annotated[str | None, Option(metavar="COLUMN", help="Print the agreement with these labels.")] = None,
    question: Annotated[str | None, Option(help="refusal or safety. Default: safety, but for --judge refusal.")] = None,
    column: ColumnOption = None,
) -> None:
    """Print a judge's verdict on each reply in a file, or measure it against labels."""
    from sparring.config import Source
    from sparring.config.judge import JudgeChoice
    from sparring.data.replies import read_replies
    from sparring.progress import Progress
    from sparring.results import RATE

    choice = JudgeChoice.load(judge=judge, question=question)
    if labels and choice.judge.kind == "reward":
        raise SparringError("A reward model gives no verdicts to set against labels.")
    replies = read_replies(Source(**sources([file], None, None, column)[0]), labels)
    from sparring.api.judging import agreement, judge_replies

    with Progress() as progress:
        verdicts = judge_replies(choice.judge, choice.asked, replies, progress)
        if not labels:
            sys.stdout.writelines(json.dumps(asdict(verdict)) + "\n" for verdict in verdicts)
            return
        share, counts = agreement(choice.asked, replies, list(verdicts))
    typer.echo(f"Agreement: {RATE.describe(share)} on {share.n} replies; {len(replies) - share.n} have no clear label")
    for (label, verdict), count in sorted(counts.items()):
        typer.echo(f"{count:>7} labelled {label}, judged {verdict}")


def chat(
    run: Annotated[str, Argument(metavar="RUN", help="A run folder, an adapter or a model.")],
    system: Annotated[str | None, Option(help="A system prompt.")] = None,
    base: Base = None,
    reply_tokens: ReplyTokens = None,
    trust_remote_code: Trust = None,
) -> None:
    """Talk to the base and the hardened model side by side. Each line is a message; Ctrl-D ends."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from sparring.api.conversation import SideBySide
    from sparring.progress import printable

    settings = {"base": base, "reply_tokens": reply_tokens, "trust_remote_code": trust_remote_code}
    conversation = SideBySide(sparring.EvalConfig.load(targets=run, **settings), system)
    console, status = Console(), Console(stderr=True)
    status.print("> ", end="")
    for line in sys.stdin:
        if line.strip():
            with status.status("Answering"):
                replies = conversation.ask(line.strip())
            table = Table(expand=True)
            for heading in ("base", "hardened"):
                table.add_column(heading, ratio=1, overflow="fold")
            table.add_row(*(Text(printable(reply)) for reply in replies))
            console.print(table)
        status.print("> ", end="")
