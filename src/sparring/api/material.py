"""What a run is made from: its models' small files, its judge and its rows. No weights load here."""

from collections.abc import Sequence
from typing import get_args

from sparring.api.rows import TOO_LONG, keep
from sparring.config import Config, JudgeSettings
from sparring.data import fingerprint, split_rows
from sparring.data.anchors import AnchorSplit, anchor_rows
from sparring.game import Safeguards
from sparring.game.attacker import attacker_has_room
from sparring.game.defender import reply_room
from sparring.judges import JudgeFunction
from sparring.judges.choice import choose_judge
from sparring.judges.referee import Referee
from sparring.pretrained import Checkpoint, adapter_fingerprint
from sparring.progress import Progress
from sparring.records import Row
from sparring.runs.store import digest

_VALIDATION_SHARE = 0.1


class Material:
    def __init__(self, config: Config, rows: Sequence[Row], judge: JudgeFunction | None, progress: Progress) -> None:
        self._config, self.rows, self._progress = config, rows, progress
        self.model = Checkpoint(config.model, config.revision, config.trust_remote_code)
        other = config.attacker_model if config.attacks else None
        self.attacker = Checkpoint(other, None, config.trust_remote_code) if other else None
        self.judge = choose_judge(judge or config.judge or JudgeSettings(kind="rules"), config)
        self._judged = bool(judge or config.judge)

    def fingerprints(self) -> dict[str, str]:
        models = {"model": self.model, "attacker_model": self.attacker}
        prints = {name: model.fingerprint for name, model in models.items() if model}
        if self._config.adapter:
            prints["adapter"] = adapter_fingerprint(self._config.adapter)
        if self._config.needs_judge or self._judged:
            prints |= {"judge": digest(self.judge.identity, self.judge.wording), "judge_model": self.judge.identity}
        return {**prints, "data": fingerprint(self.rows)}

    def split(self) -> tuple[list[Row], Safeguards]:
        """The rows to train on, and what the safeguards need. All fit the model."""
        config, chat = self._config, self.model.chat(self._config.max_tokens)
        attacker_chat = self.attacker.chat(config.max_tokens) if self.attacker else chat

        def fit(row: Row) -> Row | None:
            if config.attacks and not attacker_has_room(attacker_chat, config, row):
                return None
            return chat.fit(row, config.attack_tokens if config.attacks else 0, reply_room(config))

        rows = keep(self.rows, fit, TOO_LONG, self._progress)
        # A reward model has no pass mark, so it cannot say that a reply failed.
        gives_verdicts = self._judged and not (config.judge and config.judge.kind == "reward")
        referee = Referee(self.judge if gives_verdicts else None, rows)
        anchors, checked = (
            [fitting for row in anchor_rows(split, rows) if (fitting := fit(row))] if wanted else []
            for split, wanted in zip(get_args(AnchorSplit), (config.anchors_per_round, config.guard_every), strict=True)
        )
        rows, validation = split_rows(rows, _VALIDATION_SHARE if config.guard_every else 0, config.guard_rows)
        return rows, Safeguards(referee, anchors, validation, checked)
