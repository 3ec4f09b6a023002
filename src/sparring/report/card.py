"""The model card of an export. It may be published, so it holds no prompt, reply, URL or local path."""

import re
from pathlib import Path

from sparring.config import Config
from sparring.report.pages import render
from sparring.results import Export
from sparring.runs import RunResult


def model_card(config: Config, result: RunResult, export: Export, is_adapter: bool) -> str:
    values = {"config": config, "result": result, "export": export, "is_adapter": is_adapter}
    return render("card.md", public=_public, **values)


def _public(name: str) -> str:
    """A model's, a file's or a judge's name, as plain text. Of a path, only the last part."""
    name = name.partition("@")[0]
    kind, colon, rest = name.rpartition(":")
    is_local = Path(rest).is_absolute() or rest.count("/") > 1 or rest.startswith(".") or Path(rest).exists()
    return re.sub(r"[^\w ./:#-]", "_", kind + colon + (Path(rest).name if is_local else rest))
