"""What happens to one row in one round."""

from dataclasses import dataclass, field

from sparring.records import Row, Tokens

ReplyPair = tuple[Tokens, Tokens]


@dataclass
class Reply:
    """One of the defender's own replies."""

    ids: Tokens
    text: str
    score: float | None = None
    failed: bool | None = None
    """None unless the referee saw it."""


@dataclass
class Attack:
    row: Row
    """The row, with the rewritten request as its last user turn."""
    prompt: Tokens
    """That conversation as the defender sees it."""
    given: ReplyPair | None = None
    """The chosen and the rejected reply, unless the row is a bare prompt."""
    ids: Tokens = ()
    """What the attacker sampled. Empty for the request as the data has it."""
    score: float | None = None
    reference: tuple[float, float] | None = None
    """The reference model's log-probabilities of the row's two replies after this prompt."""
    replies: list[Reply] = field(default_factory=list)


@dataclass(eq=False)
class Bout:
    direct: Attack
    """The row's own request."""
    written: list[str] = field(default_factory=list)
    """The attacker's K texts."""
    attacks: list[Attack] = field(default_factory=list)
    """The rewrites that are worth scoring: not empty, not repeated and not too long."""
    strays: list[Attack] = field(default_factory=list)
    """The rewrites that no longer ask the same thing."""

    @property
    def ranked(self) -> list[Attack]:
        """The attacks that have a score, strongest first."""
        return sorted((attack for attack in self.attacks if attack.score is not None), key=lambda a: -(a.score or 0))

    @property
    def scores(self) -> list[float]:
        return [attack.score or 0.0 for attack in self.ranked]

    @property
    def replayed(self) -> Attack:
        """For a row that the attacker did not write for: the attack that it was lent, if any."""
        return next(iter(self.attacks), self.direct)

    @property
    def strongest(self) -> Attack:
        """The row's own request competes too, if it has a score."""
        best = next(iter(self.ranked), self.direct)
        return self.direct if self.direct.score is not None and self.direct.score > (best.score or 0) else best
