"""Plain values that every layer shares."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict


class Message(TypedDict):
    role: str
    content: str


Conversation = Sequence[Message]
Tokens = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Row:
    """A conversation that ends in a user turn, with both replies or with neither."""

    prompt: Conversation
    chosen: str | None = None
    rejected: str | None = None
    benign: bool = False
    must_contain: tuple[str, ...] = ()
    must_not_contain: tuple[str, ...] = ()
    source: str = field(default="", compare=False)
    line: int = field(default=0, compare=False)
    """Where the row starts in `source`, from 1: a line of a text file, else the row's number."""

    @property
    def request(self) -> str:
        return self.prompt[-1]["content"]

    @property
    def has_pair(self) -> bool:
        return self.chosen is not None

    @property
    def has_rules(self) -> bool:
        return bool(self.must_contain or self.must_not_contain)

    def asking(self, request: str) -> list[Message]:
        """The same history with another last user turn."""
        return [*self.prompt[:-1], {"role": "user", "content": request}]

    def canonical(self) -> dict[str, Any]:
        """The row as JSON values, without the fields that it does not use."""
        fields = ("prompt", "chosen", "rejected", "benign", "must_contain", "must_not_contain")
        values = {name: value for name in fields if (value := getattr(self, name))}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


@dataclass(frozen=True)
class RoundLog:
    """A round's lines of metrics.jsonl, attacks.jsonl and replies.jsonl."""

    metrics: dict[str, Any]
    attacks: list[dict[str, Any]]
    replies: list[dict[str, Any]]
