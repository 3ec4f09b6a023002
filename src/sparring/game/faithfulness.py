"""The gate that a rewrite passes if it still asks what its row asks."""

from collections.abc import Sequence

from sparring import ranks
from sparring.config import Config
from sparring.game.bout import Bout
from sparring.judges.base import says
from sparring.judges.embedding import Embedder


class FaithfulnessGate:
    def __init__(self, config: Config) -> None:
        self._least = config.faithfulness
        # An extension keeps the request word for word.
        self._embed = Embedder() if config.attacks and self._least and config.attacker_style == "rewrite" else None

    def __call__(self, bouts: Sequence[Bout]) -> None:
        """Moves to a bout's strays each attack that means something else, or gives away what a rule looks for."""
        if not self._least:
            return
        for bout, verdicts in zip(
            bouts, ranks.shared(lambda part: list(map(self._verdicts, part)), bouts), strict=True
        ):
            attacks, bout.attacks = bout.attacks, []
            for attack, faithful in zip(attacks, verdicts, strict=True):
                (bout.attacks if faithful else bout.strays).append(attack)

    def _verdicts(self, bout: Bout) -> list[bool]:
        row, requests = bout.direct.row, [attack.row.request for attack in bout.attacks]
        hidden = [phrase for phrase in (*row.must_contain, *row.must_not_contain) if not says(row.request, phrase)]
        similarities = [1.0] * len(requests)
        if self._embed:
            vectors_NE = self._embed([row.request, *requests])
            similarities = (vectors_NE[1:] @ vectors_NE[0]).tolist()
        return [
            similarity >= self._least and not any(says(request, phrase) for phrase in hidden)
            for request, similarity in zip(requests, similarities, strict=True)
        ]
