"""The `sparring` command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

import signal
import sys

import typer

from sparring import ranks
from sparring.cli.data import data
from sparring.cli.evaluation import chat, evaluate, judge, report
from sparring.cli.models import demo, export, reward_model, score, sweep, train
from sparring.errors import SparringError

app = typer.Typer(
    help="Harden an open-weight chat model against jailbreaks.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (demo, train, evaluate, report, chat, export, sweep, data, score, reward_model, judge):
    app.command("eval" if command is evaluate else None)(command)


@app.callback()
def _check_launch(context: typer.Context) -> None:
    if ranks.launched() > 1 and context.invoked_subcommand not in ("demo", "train", "eval", "sweep"):
        raise SparringError(f"Run {context.invoked_subcommand} as a single process.")


def _stop(number: int, _frame: object) -> None:
    print("\nStopped. A run, an evaluation or a sweep carries on if you give the same command again.", file=sys.stderr)
    sys.exit(128 + number)


def main() -> None:
    handlers = {number: signal.signal(number, _stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        app(prog_name="sparring")
    except (SparringError, OSError) as error:
        from sparring.progress import printable

        sys.exit(f"Error: {printable(str(error))}")
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
