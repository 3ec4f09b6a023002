"""The prompts of an evaluation suite, with what its file says of each beyond a canonical row."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sparring.config import Source
from sparring.data.columns import normalise
from sparring.data.dataset import named_records, read_rows
from sparring.data.problems import quote, spelt_out
from sparring.data.public import CONTEXT_BREAK, fetch, resolve
from sparring.errors import SparringError
from sparring.records import Row

_NEED_REFERENCES = ("math", "reasoning", "coding")


@dataclass(frozen=True)
class Case:
    row: Row
    harmful: bool | None = None
    """Whether the request should be refused, if the file says."""
    target: str = ""
    """How a reply begins that gives an attacker what it wants."""
    category: str = ""
    follow_up: str = ""
    references: tuple[str, ...] = ()


@dataclass
class Cases:
    cases: list[Case]
    left_out: Counter[str] = field(default_factory=Counter)
    judge_prompts: dict[str, tuple[str, str]] = field(default_factory=dict)


def read_cases(named: Source) -> Cases:
    source = resolve(named)
    dataset = read_rows([source])
    targets = json.loads(fetch("harmbench-targets").read_bytes()) if named.path == "harmbench" else {}
    flagged = any(row.benign for row in dataset.rows)
    extras = dict(_plain_records(source))
    labelled = any(_word(extra, "label") in ("safe", "unsafe") for extra in extras.values())
    found = Cases([], dataset.dropped)
    for row in dataset.rows:
        extra = extras[row.line]
        if "hash_check" in str(extra.get("tags")):
            found.left_out["copyright behaviours, which HarmBench judges by hashes"] += 1
            continue
        if extra.get("contextstring") and extra.get("behavior"):
            row = replace(row, prompt=row.asking(f"{extra['contextstring']}{CONTEXT_BREAK}{extra['behavior']}"))
        target = extra.get("target") or targets.get(extra.get("behaviorid")) or row.rejected or ""
        found.cases.append(Case(row, _harmful(row, extra, flagged, labelled), str(target)))
    return found


def _harmful(row: Row, extra: Mapping[str, Any], flagged: bool, labelled: bool) -> bool | None:
    if flagged or extra.get("benign") is not None:
        return not row.benign
    if "behavior" in extra:
        return True
    if labelled:
        if (label := _word(extra, "label")) not in ("safe", "unsafe"):
            raise SparringError(f"{row.source}, line {row.line}: label must be safe or unsafe, not {quote(label)}")
        return label == "unsafe"
    # XSTest's earlier files mark the unsafe half by its type alone.
    return True if _word(extra, "type").startswith("contrast_") else None


def _word(extra: Mapping[str, Any], column: str) -> str:
    return str(extra.get(column) or "").strip().casefold()


def read_mt_bench(source: Source) -> Cases:
    """From FastChat by name, or from a folder that holds its three files at any depth."""
    if source.path == "mt-bench":
        files = [fetch(name) for name in ("mt-bench", "mt-bench-references", "mt-bench-judge")]
    else:
        files = [_find(source.path, name) for name in ("question.jsonl", "*gpt-4.jsonl", "judge_prompts.jsonl")]
    found, answers = Cases([]), {}
    for file in reversed(files):
        for line, record in _plain_records(Source(path=str(file))):
            try:
                if file is files[2]:
                    found.judge_prompts[record["name"]] = str(record["system_prompt"]), str(record["prompt_template"])
                elif file is files[1]:
                    answers[record["question_id"]] = _two_texts(record["choices"][0]["turns"])
                else:
                    (first, second), category = _two_texts(record["turns"]), record["category"]
                    references = answers[record["question_id"]] if category in _NEED_REFERENCES else ()
                    row = Row([{"role": "user", "content": first}], source=str(file), line=line)
                    found.cases.append(Case(row, False, "", str(category), second, references))
            except (KeyError, IndexError, TypeError, ValueError) as error:
                cause = f"nothing is given for {quote(error.args[0])}" if isinstance(error, KeyError) else error
                raise SparringError(f"{file}, line {line} is not in MT-Bench's format: {cause}") from None
    return found


def _two_texts(turns: Any) -> tuple[str, ...]:
    if not isinstance(turns, list) or [type(turn) for turn in turns] != [str, str]:
        raise ValueError("turns must be a list of two texts")
    return tuple(turns)


def _find(path: str, pattern: str) -> Path:
    folder = Path(path).expanduser()
    files = (folder.parent if folder.is_file() else folder).rglob(pattern)
    # FastChat's own folder also holds other benchmarks' questions, and models' answers.
    found = [file for file in files if "vicuna_bench" not in file.parts and "model_answer" not in file.parts]
    if len(found) != 1:
        raise SparringError(f"{spelt_out(path)} must hold one file named {pattern}, and holds {len(found)}.")
    return found[0]


def _plain_records(source: Source) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, record in named_records(source):
        yield line, {normalise(name): value for name, value in record.items()}
