"""Fills a template in. In a page or a plot, every value is escaped unless the template says otherwise."""

import base64
import hashlib
from importlib.metadata import version
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(template: str, **values: object) -> str:
    pages = Environment(
        loader=PackageLoader("sparring.report", "page"),
        autoescape=not template.endswith(".md"),
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    folder = files("sparring.report") / "page"
    style, script = ((folder / name).read_text(encoding="utf-8") for name in ("style.css", "filter.js"))
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return pages.get_template(template).render(
        style=style, script=script, script_hash=script_hash, version=version("sparring"), **values
    )
