"""`sparring.sweep`: trains and evaluates a grid of runs, one after another."""

import gc
import json
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

from sparring import ranks
from sparring.api.training import train
from sparring.config.sweep import Planned, SweepConfig
from sparring.errors import OverBudgetError
from sparring.progress import Progress
from sparring.results import Cell, SeedResult, Sweep
from sparring.runs import EvalFolder, Run
from sparring.runs.files import locked, put_text


def sweep(config: SweepConfig, *, progress: bool = True) -> Sweep:
    """Runs or resumes the sweep in `config.out`. The summary and the report are rewritten after every run."""
    planned, folder = config.planned(), Path(config.out)
    from sparring.evaluation.seeds import across_seeds
    from sparring.report.entries import Entry, read_entries
    from sparring.report.sweeps import write_sweep_report

    stores = [EvalFolder(Path(run.training.out)).folder for run in planned]
    outcomes: defaultdict[str, list[SeedResult]] = defaultdict(list)
    first_seeds: list[Entry] = []
    summary = folder / "sweep.json"
    with ranks.together(), locked(folder, is_ours=summary.exists()):
        if not summary.exists():
            put_text(summary, "{}\n")
        for number, run in enumerate(planned, 1):
            Progress(progress).note(f"Run {number} of {len(planned)}: {run.cell}, seed {run.training.seed}.")
            outcomes[run.cell].append(_outcome(run, stores, progress))
            if len(outcomes[run.cell]) == 1:
                first_seeds += read_entries([Path(run.training.out)])
            cells = [Cell(name, each, across_seeds(each)) for name, each in outcomes.items()]
            result = Sweep(cells, len(planned) - number, str(folder / "report.html"))
            put_text(summary, json.dumps(asdict(result), indent=1) + "\n")
            write_sweep_report(result, first_seeds)
    return result


def _outcome(run: Planned, stores: list[Path], progress: bool) -> SeedResult:
    from sparring.api.examination import examine

    try:
        kept = train(run.training, progress=progress).kept
    except OverBudgetError:
        kept, measures = None, {}
    else:
        gc.collect()
        with Progress(progress) as display:
            measures = examine(run.evaluation, None, display, stores)[0].measures
    seconds = sum(sum(line["seconds"].values()) for line in Run(run.training.out).metrics())
    return SeedResult(run.training.out, run.training.seed, kept, round(seconds), measures)
