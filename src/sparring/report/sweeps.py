"""A sweep's page, with a table and a plot for each measure. The plots are also written as files."""

import re
from collections.abc import Sequence
from pathlib import Path

from sparring.report.charts import Axis, curves
from sparring.report.entries import Entry
from sparring.report.pages import render
from sparring.results import Sweep
from sparring.runs.files import replace_text

_PLOT_WIDTH, _PIXELS_PER_LETTER = 320, 7


def write_sweep_report(sweep: Sweep, entries: Sequence[Entry]) -> None:
    """`entries` holds a run of each cell, for the curves."""
    report, plots = Path(sweep.report), {}
    for name, lines in sweep.table.items():
        if scored := [(label, measure.scale.factor, found) for label, measure, found in lines if found]:
            marks = [(label, [by * x for x in (found.value, found.low, found.high)]) for label, by, found in scored]
            left = 20 + _PIXELS_PER_LETTER * max(len(label) for label, _ in marks)
            axis = Axis("", (value for _, values in marks for value in values), (left, left + _PLOT_WIDTH))
            plots[name] = render("intervals.svg", measure=lines[0][1], marks=marks, x=axis)
            replace_text(report.parent / "plots" / f"{name}.svg", plots[name])
    charts, names = curves(entries), [cell.name for cell in sweep.cells]
    for chart in charts:
        file = "-".join(re.findall(r"\w+", chart.title.lower().replace("'", "")))
        replace_text(report.parent / "plots/curves" / f"{file}.svg", render("curve.svg", chart=chart, names=names))
    replace_text(report, render("sweep.html", sweep=sweep, plots=plots, entries=entries, curves=charts))
