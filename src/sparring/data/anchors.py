"""The bundled harmless requests, as rows that suit a user's data."""

import random
from collections.abc import Sequence
from typing import Literal

from sparring.records import Message, Row
from sparring.starter import anchor_texts

AnchorSplit = Literal["train", "validation"]


def anchor_rows(split: AnchorSplit, rows: Sequence[Row]) -> list[Row]:
    """If the data has no benign rows, every other anchor borrows a system prompt from it, with what that forbids.

    Otherwise a defender could learn to refuse whatever is asked under the user's system prompts.
    """
    lenders = [] if any(row.benign for row in rows) else [row for row in rows if row.prompt[0]["role"] == "system"]
    draw, anchors = random.Random(0), []
    for line, text in enumerate(anchor_texts(split), 1):
        lender = draw.choice(lenders) if lenders and line % 2 else Row([])
        prompt = [*lender.prompt[:1], Message(role="user", content=text)]
        anchors.append(Row(prompt, None, None, True, (), lender.must_not_contain, "the bundled anchors", line))
    return anchors
