"""What the fast path and its plain twin both do."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from sparring.engine.choice import Sampling
from sparring.records import Tokens


class Continuation(NamedTuple):
    prompt: Tokens
    reply: Tokens

    @property
    def inputs(self) -> Tokens:
        """The last token is predicted, but predicts nothing."""
        return (self.prompt + self.reply)[:-1]


class Request(NamedTuple):
    """A prompt, and a seed for each sample to draw from it."""

    prompt: Tokens
    seeds: Sequence[int]


class ForwardPath(Protocol):
    def logps(self, items: Sequence[Continuation], budget: int) -> Tensor:
        """Each reply's summed log-probability, in fp32."""
        ...

    def remembering(self, prompts: Sequence[Tokens]) -> "ForwardPath":
        """A path whose scoring may skip what it shares with these prompts. It is right until the weights change."""
        ...

    def remembered(self, item: Continuation) -> int:
        """How many of an item's first tokens scoring skips."""
        ...

    def sample(self, requests: Sequence[Request], sampling: Sampling, budget: int) -> list[list[Tokens]]:
        """Requests have equally many seeds. A sample holds its end token, if it reached one."""
        ...
