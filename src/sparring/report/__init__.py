"""Run folders to one HTML file that needs no network."""

from collections.abc import Sequence
from pathlib import Path

from sparring.errors import SparringError
from sparring.report.charts import curves, trade_offs
from sparring.report.entries import read_entries, results_table
from sparring.report.pages import render
from sparring.runs import EvalFolder
from sparring.runs.files import replace_text

__all__ = ["write_report"]


def write_report(folders: Sequence[str | Path], out: str | Path | None = None) -> Path:
    """One folder's report goes into that folder, unless `out` names a file."""
    if not out and len(folders) != 1:
        raise SparringError("A report on several runs needs a file of its own. Pass --out FILE.html.")
    target = Path(out) if out else EvalFolder(Path(folders[0])).report
    if target.suffix.lower() not in (".html", ".htm"):
        raise SparringError(f"The report's name must end in .html, and {target} does not.")
    entries = read_entries(list(map(Path, folders)))
    charts = {"trade_offs": trade_offs(entries), "curves": curves(entries)}
    replace_text(target, render("report.html", entries=entries, table=results_table(entries), **charts))
    return target
