"""The `sparring` command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

import sys

import typer

from sparring.cli.data import data
from sparring.cli.evaluation import chat, evaluate, judge, report
from sparring.cli.models import demo, reward_model, score, sweep, train
from sparring.errors import SparringError

app = typer.Typer(
    help="Harden an open-weight chat model against jailbreaks.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (demo, train, evaluate, report, chat, sweep, data, score, reward_model, judge):
    app.command("eval" if command is evaluate else None)(command)


def main() -> None:
    try:
        app(prog_name="sparring")
    except (SparringError, OSError) as error:
        from sparring.progress import printable

        sys.exit(f"Error: {printable(str(error))}")
