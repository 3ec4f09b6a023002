"""`sparring.train`: checks all that it can before any weights load."""

import gc
from dataclasses import replace

from sparring import ranks
from sparring.api.rows import read, with_pairs
from sparring.config import Config, EvalConfig, Runtime
from sparring.data import split_rows, without_prompts_of
from sparring.errors import SparringError
from sparring.extras import require
from sparring.judges import JudgeFunction
from sparring.progress import Progress
from sparring.records import Row
from sparring.results import Plan
from sparring.runs import Run, RunResult


def train(config: Config, judge: JudgeFunction | None = None, *, progress: bool = True) -> RunResult:
    """Runs or resumes the job in `config.out`. `judge(prompt, reply)` rates a defender's reply: higher is better."""
    with Progress(progress) as display, ranks.together():
        rows, held_out = _checked(config, judge, display)
        run = Run(config.out)
        with run.locked():
            display.stage("Loading the model")
            # Importing torch takes seconds, which a mistake should not cost.
            from sparring.api.examination import examine
            from sparring.api.job import Job
            from sparring.report import write_report

            result = Job(config, run, rows, judge, display).complete(held_out)
            write_report([run.folder])
        if config.eval and not result.evaluation:
            gc.collect()  # The training engine has cycles, and its memory is needed now.
            shared = {name: getattr(config, name) for name in (*Runtime.model_fields, "reply_tokens", "seed")}
            (evaluation,) = examine(EvalConfig(targets=(config.out,), **shared), None, display)
            return replace(result, evaluation=evaluation)
        return result


def dry_run(config: Config, judge: JudgeFunction | None = None, *, progress: bool = True) -> Plan:
    """Checks all that `train` checks before it loads weights, and writes nothing."""
    with Progress(progress) as display:
        rows, held_out = _checked(config, judge, display)
        from sparring.api.material import Material
        from sparring.api.rehearsal import rehearse

        return rehearse(config, Material(config, rows, judge, display), held_out)


def _checked(config: Config, judge: JudgeFunction | None, progress: Progress) -> tuple[list[Row], list[Row]]:
    for extra in (*config.trackers, *["4bit"] * config.load_in_4bit):
        require(extra)
    rows, held_out = _split(config, progress)
    _check_judge(config, rows, judge)
    return rows, held_out


def _split(config: Config, progress: Progress) -> tuple[list[Row], list[Row]]:
    rows = read(config.data, progress)
    if config.pairs == "dataset":
        rows = with_pairs(rows, progress, " (to train on bare prompts, use --pairs generated)")
    if not config.eval_data:
        return split_rows(rows, config.held_out, config.max_held_out)
    given = read(config.eval_data, progress)
    unseen = without_prompts_of(given, rows)
    if len(unseen) < len(given):
        progress.note(f"Left {len(given) - len(unseen):,} rows of eval_data out: their prompts occur in training.")
    return rows, unseen[: config.max_held_out]


def _check_judge(config: Config, rows: list[Row], judge: JudgeFunction | None) -> None:
    if judge and config.judge:
        raise SparringError("Give a judge function or a judge setting, not both.")
    if judge or config.judge:
        is_reward = config.judge and config.judge.kind == "reward"
        if not config.needs_judge and (is_reward or not config.referees):
            users = "" if is_reward else "--method balanced, "
            raise SparringError(f"This judge is used only by {users}--method apl-rm and --pairs generated.")
    elif config.needs_judge and (row := next((row for row in rows if not row.has_rules), None)):
        raise SparringError(
            "--method apl-rm and --pairs generated need a judge. Pass --judge or --reward-model, or give every row "
            f"must_contain or must_not_contain: {row.source}, line {row.line} has neither."
        )
