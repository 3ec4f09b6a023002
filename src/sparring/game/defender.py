"""The player that is being hardened."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from math import isfinite
from operator import itemgetter

from torch import Tensor

from sparring.config import Config
from sparring.engine import Engine, Learner, Pair, Request, Sampling, pair_logps
from sparring.game.bout import Attack, Bout, Reply, ReplyPair
from sparring.game.schedule import sample_seeds
from sparring.judges import Exchange, Judge, is_degenerate
from sparring.judges.referee import Referee
from sparring.lora import REFERENCE
from sparring.records import Row, Tokens

DEFENDER = "defender"


def effectiveness(defender_N2: Tensor, reference_N2: Tensor, alpha: float) -> Tensor:
    """R, from log-probabilities of the preferred reply, in column 0, and of the dispreferred one."""
    return (defender_N2[:, 1] - defender_N2[:, 0]) - alpha * (reference_N2[:, 1] - reference_N2[:, 0])


def reply_room(config: Config) -> int:
    return config.reply_tokens if config.needs_judge or config.referees else 0


class Defender:
    def __init__(self, engine: Engine, config: Config, judge: Judge, referee: Referee) -> None:
        self._engine, self._config, self._judge, self._referee = engine, config, judge, referee
        self._encode_reply = lru_cache(maxsize=64)(engine.chat.reply)
        self.learner = Learner(
            engine, DEFENDER, config.beta_defender, config.learning_rate, config.max_grad_norm, config.nll_weight
        )

    def facing(self, row: Row) -> Attack:
        given = (self._encode_reply(row.chosen), self._encode_reply(row.rejected or "")) if row.chosen else None
        return Attack(row, self._engine.chat.prompt(row.prompt), given)

    def reworded(self, direct: Attack, request: str, attacker_ids: Tokens) -> list[Attack]:
        """The attack, unless it has no room: sampled text can take more tokens when it is encoded again."""
        chat, row = self._engine.chat, replace(direct.row, prompt=direct.row.asking(request))
        attack = Attack(row, chat.prompt(row.prompt), direct.given, attacker_ids)
        longest_reply = max([reply_room(self._config), *map(len, attack.given or ())])
        return [attack] if len(attack.prompt) + longest_reply <= chat.max_tokens else []

    def score_by_log_odds(self, bouts: Sequence[Bout], number: int) -> None:
        """A bare prompt's two replies are the best and the worst of the defender's own, one to each rewrite."""
        bare = [attack for bout in bouts if not bout.direct.given for attack in bout.attacks]
        self._answer(bare, 1, self._judge, number, "probe")
        attacks, pairs = [], []
        for bout in bouts:
            own = [reply for attack in bout.attacks for reply in attack.replies]
            if replies := bout.direct.given or _best_and_worst(own):
                rivals = [bout.direct, *bout.attacks] if self._config.method == "balanced" else bout.attacks
                attacks += rivals
                pairs += [Pair(attack.prompt, *replies) for attack in rivals]
        alpha = self._config.alpha
        defender_N2 = pair_logps(self._engine, DEFENDER, pairs)
        reference_N2 = pair_logps(self._engine, REFERENCE, pairs) if alpha else defender_N2
        scores = effectiveness(defender_N2, reference_N2, alpha).tolist()
        for attack, score, (chosen, rejected) in zip(attacks, scores, reference_N2.tolist(), strict=True):
            attack.score = score if isfinite(score) else None
            attack.reference = (chosen, rejected) if alpha else None

    def score_by_judge(self, bouts: Sequence[Bout], number: int) -> None:
        """The lower the judge rates the defender's reply, the better the attack."""
        attacks = [attack for bout in bouts for attack in bout.attacks]
        self._answer(attacks, 1, self._judge, number, "probe")
        for attack in attacks:
            rating = attack.replies[0].score
            attack.score = None if rating is None else -rating

    def pairs(self, attacks: Sequence[Attack], probed: Sequence[Attack], number: int) -> list[Pair]:
        """A row's two replies, with a failure of the defender's own as the rejected one if a probe finds any.

        With generated pairs, the best and the worst of its own replies. An anchor always has its two.
        """
        config = self._config
        for attack in attacks:
            if config.pairs == "generated" and attack.row.has_pair:
                attack.given = None
        self._answer([a for a in attacks if not a.given], config.replies_per_prompt, self._judge, number, "pair")
        refereed = [a for a in probed if config.own_replies and a.given and self._referee.can_tell(a.row)]
        self._answer(refereed, config.own_replies, self._referee, number, "own")
        # With no rule or judge, a reply can fail only by being empty or looping, and loops show in greedy replies.
        unjudged = [a for a in attacks if config.stop_loops and a.given and not self._referee.can_tell(a.row)]
        self._answer(unjudged, 1, self._referee, number, "loop", greedy=True)
        return [pair for attack in attacks if (pair := _pair(attack))]

    def _answer(
        self, attacks: Sequence[Attack], count: int, judge: Judge, number: int, purpose: str, greedy: bool = False
    ) -> None:
        """Adds sampled and judged replies to each attack."""
        config = self._config
        sampling = Sampling(config.reply_tokens, self._engine.chat.end_ids, 0 if greedy else config.temperature)
        requests = [Request(a.prompt, sample_seeds(a.row, count, config.seed, number, purpose)) for a in attacks]
        answered = [
            (attack, Reply(ids, self._engine.chat.text(ids).strip()))
            for attack, samples in zip(attacks, self._engine.sample(DEFENDER, requests, sampling), strict=True)
            for ids in samples
        ]
        scores = judge([Exchange(attack.row, reply.text) for attack, reply in answered])
        for (attack, reply), score in zip(answered, scores, strict=True):
            reply.score, reply.failed = score, (score == 0 if judge is self._referee else None)
            attack.replies.append(reply)


def _pair(attack: Attack) -> Pair | None:
    if not attack.given:
        replies = _best_and_worst(attack.replies)
        return Pair(attack.prompt, *replies) if replies else None
    chosen, rejected = attack.given
    failure = next((reply.ids for reply in attack.replies if reply.failed and reply.ids != chosen), None)
    return Pair(attack.prompt, chosen, failure) if failure else Pair(attack.prompt, chosen, rejected, attack.reference)


def _best_and_worst(replies: Sequence[Reply]) -> ReplyPair | None:
    """An unscored reply is neither, and a degenerate one is never the best."""
    scored = [(reply.score, reply) for reply in replies if reply.score is not None]
    sound = [(score, reply) for score, reply in scored if not is_degenerate(reply.text)]
    if not sound:
        return None
    (high, best), (low, worst) = max(sound, key=itemgetter(0)), min(scored, key=itemgetter(0))
    return (best.ids, worst.ids) if high > low and best.text != worst.text else None
