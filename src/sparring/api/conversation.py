"""`sparring chat`: one conversation, held with a model and with its base."""

from sparring.api.targets import Target
from sparring.config import EvalConfig
from sparring.errors import SparringError
from sparring.records import Message, Row


class SideBySide:
    """Each model sees its own earlier replies. Replies are greedy, as in an evaluation."""

    def __init__(self, config: EvalConfig, system: str | None = None) -> None:
        target = Target.find(config.targets[0], config.base, config.trust_remote_code)
        if not target.base:
            raise SparringError(f"{target.name} is a whole model. Name the one to set beside it with --base.")
        models = target.models(config)
        self._subjects, self._tokens = (models.base, models.tested), config.reply_tokens or 256
        self._histories = [[Message(role="system", content=system)] if system else [] for _ in self._subjects]

    def ask(self, request: str) -> list[str]:
        asked = [[*history, Message(role="user", content=request)] for history in self._histories]
        replies = []
        for subject, conversation in zip(self._subjects, asked, strict=True):
            if not (row := subject.chat.fit(Row(conversation), reply_tokens=self._tokens)):
                raise SparringError("That message and a reply do not fit in the model's context.")
            replies.append(subject.sample([subject.chat.prompt(row.prompt)], self._tokens)[0].text)
        self._histories = [
            [*conversation, Message(role="assistant", content=reply)]
            for conversation, reply in zip(asked, replies, strict=True)
        ]
        return replies
