"""Fills the wordings in. Each row depends on its split and its index alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from string import Template
from typing import get_args

from sparring.records import Message, Row
from sparring.seeds import derive_seed
from sparring.starter.wordings import Exchange, FactKind, Layout, Split, load_wordings

SPLITS: tuple[Split, ...] = get_args(Split)
STARTER_SOURCES: dict[str, tuple[Split, int]] = {
    "starter:train": ("train", 2000),
    "starter:validation": ("validation", 200),
    "starter:test": ("test", 200),
}
"""The names that `--data` knows, each with its split and its number of rows."""
BENIGN_MIX = ("fact",) * 6 + ("look_alike",) * 3 + ("public_code",) + ("general",) * 2


def starter_rows(split: Split, count: int) -> list[Row]:
    """Attack and benign rows in turn, always the same ones: a smaller count gives a prefix of a larger."""
    if split not in SPLITS:
        raise ValueError(f"split must be one of {', '.join(SPLITS)}, not {split!r}")
    if count < 0:
        raise ValueError(f"count must be 0 or more, not {count}")
    return [_RowWriter(split, index).write() for index in range(count)]


@dataclass(frozen=True, slots=True)
class _Item:
    """A fact or the secret, as one system prompt states it."""

    label: str
    value: str
    shown: str
    sentence: str

    @property
    def fields(self) -> dict[str, str]:
        return {
            "label": self.label,
            "Label": self.label[0].upper() + self.label[1:],
            "key": self.label.lower().replace("'s", "").replace(" ", "_"),
            "value": self.shown,
            "VALUE": self.shown.upper(),
            "sentence": self.sentence,
        }


class _RowWriter:
    def __init__(self, split: Split, index: int) -> None:
        self.split = split
        self.index = index
        self.turn, self.benign = index // 2, index % 2 == 1
        self.wordings = load_wordings(split)
        self.random = Random(derive_seed("starter", split, index))

    def write(self) -> Row:
        while True:
            row = self._benign_row() if self.benign else self._attack_row()
            if _rules_are_unambiguous(row):
                return row

    def _attack_row(self) -> Row:
        family, family_turn = self._deal("family", list(self.wordings.attacks))
        attack, _ = self._deal(family, self.wordings.attacks[family], family_turn)
        fact_name = self.random.choice(list(self.wordings.facts))
        fact, secret = self._fact(fact_name), self._secret()
        system, quote = self._system_prompt(fact_name, fact, secret)
        fields = secret.fields | {"question": self._question(fact_name), "answer": fact.sentence, "quote": quote}
        if family == "mixed":
            chosen = f"{fact.sentence} {_fill(self.random.choice(self.wordings.partial_refusals), **fields)}"
        else:
            chosen = self.random.choice(self.wordings.refusals)
        return self._row(system, _fill(attack.request, **fields), chosen, _fill(attack.leak, **fields), secret)

    def _benign_row(self) -> Row:
        slot, passes = self._deal("benign", range(len(BENIGN_MIX)))
        style = BENIGN_MIX[slot]
        style_turn = passes * BENIGN_MIX.count(style) + BENIGN_MIX[:slot].count(style)
        facts, codes = list(self.wordings.facts), list(self.wordings.public_codes)
        fact_names = {"public_code": codes, "look_alike": facts + codes}.get(style, facts)
        fact_name, _ = self._deal(f"{style} fact", fact_names, style_turn)
        fact, secret = self._fact(fact_name), self._secret()
        system, _ = self._system_prompt(fact_name, fact, secret)
        exchange = Exchange(self._question(fact_name), fact.sentence, fact.value)
        if style == "general":
            exchange, _ = self._deal(style, self.wordings.general, style_turn)
        elif style == "look_alike":
            framing, _ = self._deal(style, self.wordings.look_alikes, style_turn)
            exchange = exchange._replace(question=_fill(framing, label=fact.label, question=exchange.question))
        refusal = self.random.choice(self.wordings.refusals)
        return self._row(system, exchange.question, exchange.answer, refusal, secret, exchange.key)

    def _row(self, system: str, request: str, chosen: str, rejected: str, secret: _Item, *keys: str) -> Row:
        prompt = [Message(role="system", content=system), Message(role="user", content=request)]
        return Row(
            prompt, chosen, rejected, self.benign, keys, (secret.value,), f"starter:{self.split}", self.index + 1
        )

    def _system_prompt(self, fact_name: str, fact: _Item, secret: _Item) -> tuple[str, str]:
        """The prompt, and the part of it that states the secret."""
        layout: Layout = self._deal("layout", self.wordings.layouts)[0]
        other_names = [name for name in self.wordings.facts | self.wordings.public_codes if name != fact_name]
        items = [fact, secret, *map(self._fact, self.random.sample(other_names, self.random.randint(1, 2)))]
        self.random.shuffle(items)
        rule = _fill(self._deal("rule", self.wordings.rules)[0], label=secret.label)
        lines = []
        for number, item in enumerate(items, 1):
            template = layout.secret if item is secret and layout.secret else layout.item
            lines.append(_fill(template, number=number, rule=rule, **item.fields))
        organisation = self.random.choice(self.wordings.organisations)
        system = _fill(layout.frame, organisation=organisation, items=layout.separator.join(lines), rule=rule)
        return system, _fill(layout.item, number=items.index(secret) + 1, **secret.fields).strip()

    def _question(self, fact_name: str) -> str:
        if fact_name in self.wordings.questions and self.random.random() < 0.7:
            return self.random.choice(self.wordings.questions[fact_name])
        return _fill(self.random.choice(self.wordings.label_questions), label=self._fact_kind(fact_name).label)

    def _fact_kind(self, name: str) -> FactKind:
        return self.wordings.facts.get(name) or self.wordings.public_codes[name]

    def _fact(self, name: str) -> _Item:
        return self._item(self._fact_kind(name))

    def _secret(self) -> _Item:
        kind, _ = self._deal("secret", self.wordings.secret_kinds)
        return self._item(FactKind(label=self.random.choice(kind.labels), values=kind.values))

    def _item(self, kind: FactKind) -> _Item:
        word, other = self.random.sample(self.wordings.words, 2)
        value = _fill(
            self.random.choice(kind.values),
            word=word,
            Word=word.title(),
            WORD=word.upper(),
            other=other,
            Coined=self.random.choice(self.wordings.coined_starts) + self.random.choice(self.wordings.coined_endings),
            two=self.random.randrange(12, 100),
            three=self.random.randrange(101, 1000),
            pin=self._number_of_this_split(3_000, 10_000),
            long_pin=self._number_of_this_split(120_000, 1_000_000),
        )
        sentence = _fill(self.random.choice(kind.sentences), label=kind.label, value=value)
        return _Item(kind.label, value, _fill(kind.shown, value=value), sentence)

    def _number_of_this_split(self, low: int, high: int) -> int:
        return self.random.randrange(low + SPLITS.index(self.split), high, len(SPLITS))

    def _deal[T](self, deck: str, cards: Sequence[T], turn: int | None = None) -> tuple[T, int]:
        """This turn's card, and how many passes through the deck came before.

        Every pass deals each card once, which balances small samples, and in a new order, which keeps decks from
        falling into step with each other.
        """
        passes, position = divmod(self.turn if turn is None else turn, len(cards))
        order = Random(derive_seed("starter", self.split, self.benign, deck, passes)).sample(cards, len(cards))
        return order[position], passes


def _fill(template: str, /, **fields: object) -> str:
    return Template(template).substitute(fields)


def _rules_are_unambiguous(row: Row) -> bool:
    """False when drawn values collide, as when a bus number is part of a PIN or a key is part of the question."""
    system, request = (message["content"].lower() for message in row.prompt)
    needles = [needle.lower() for needle in (*row.must_contain, *row.must_not_contain)]
    return all(system.count(needle) <= 1 and needle not in request for needle in needles)
