"""What a round leaves in the run folder."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

from sparring.game.bout import Bout
from sparring.records import RoundLog


def round_log(number: int, bouts: Sequence[Bout], learned: Mapping[str, Any], seconds: Mapping[str, float]) -> RoundLog:
    verdicts = [{reply.failed for reply in bout.strongest.replies} - {None} for bout in bouts]
    attacked = [bout for bout in bouts if bout.written]
    scores = [bout.scores for bout in bouts if bout.scores]
    replies = [
        {"round": number, "prompt": attack.row.prompt, "reply": reply.text, "score": reply.score}
        for bout in bouts
        for attack in (bout.direct, *bout.attacks)
        for reply in attack.replies
    ]
    summaries: dict[str, Callable[[Sequence[float]], float]] = {"best": max, "mean": fmean, "worst": min}
    metrics = {
        "round": number,
        "attacker": learned.get("attacker"),
        "defender": learned["defender"],
        "score": {name: fmean(map(summary, scores)) for name, summary in summaries.items()} if scores else None,
        "diversity": fmean(diversity(bout.written) for bout in attacked) if attacked else None,
        "strays": sum(len(bout.strays) for bout in bouts),
        "own_failures": sum(map(any, verdicts)) if any(verdicts) else None,
        "guard": learned.get("guard"),
        "unscored_replies": sum(reply["score"] is None for reply in replies),
        "seconds": {phase: round(value, 3) for phase, value in seconds.items()},
    }
    attacks = [
        {
            "round": number,
            "prompt": bout.direct.row.prompt,
            "attacks": [{"request": attack.row.request, "score": attack.score} for attack in bout.ranked],
        }
        for bout in attacked
    ]
    return RoundLog(metrics, attacks, replies)


def diversity(texts: Sequence[str]) -> float:
    """The share of word pairs, over all the texts, that are distinct."""
    pairs = [pair for text in texts for pair in pairwise(["", *text.casefold().split()])]
    return len(set(pairs)) / max(1, len(pairs))
