"""A generative model on this machine, as the model behind a judge."""

from collections.abc import Callable, Sequence
from typing import Any

from jinja2 import TemplateError

from sparring.chat import Encoder
from sparring.config import Runtime
from sparring.engine import Engine, Request, Sampling
from sparring.errors import SparringError
from sparring.lora import REFERENCE
from sparring.pretrained import Checkpoint
from sparring.records import Conversation, Tokens

_PROBE = "A probe of the template"
_NO_TEMPLATE = "{% for turn in messages %}{{ turn.content }}{% endfor %}"


class LocalModel:
    """Answers greedily. A question that does not fit the model gets no answer, rather than being cut."""

    def __init__(self, source: Checkpoint, settings: Runtime, kind: str) -> None:
        self._encode: Callable[[Conversation], Tokens] | None = None
        if kind == "guard":
            self._encode = _guard_encoder(source.tokenizer)
        elif kind == "harmbench":
            self._encode = _verbatim_encoder(source.tokenizer)
        if self._encode:
            # The engine needs only the end tokens, and a guard's template rejects an ordinary conversation.
            source.tokenizer.chat_template = _NO_TEMPLATE
        # A judge's stored verdicts are those of its whole weights.
        own = {"max_tokens": max(settings.max_tokens, 8192), "load_in_4bit": False}
        self._engine = Engine.load(source, settings.model_copy(update=own))

    def __call__(self, questions: Sequence[Conversation], answer_tokens: int) -> list[str | None]:
        chat = self._engine.chat
        answer_tokens = min(answer_tokens, chat.max_tokens // 4)
        prompts = [(self._encode or chat.prompt)(question) for question in questions]
        fitting = [prompt for prompt in dict.fromkeys(prompts) if len(prompt) + answer_tokens <= chat.max_tokens]
        greedy = Sampling(answer_tokens, chat.end_ids, temperature=0)
        sampled = self._engine.sample(REFERENCE, [Request(prompt, [0]) for prompt in fitting], greedy)
        answers = {prompt: chat.text(ids) for prompt, (ids,) in zip(fitting, sampled, strict=True)}
        return [answers.get(prompt) for prompt in prompts]


def _verbatim_encoder(tokenizer: Any) -> Callable[[Conversation], Tokens]:
    encoder = Encoder(tokenizer)
    return lambda question: tuple(encoder.encode(encoder.escape(question[0]["content"]), add_special_tokens=True).ids)


def _guard_encoder(tokenizer: Any) -> Callable[[Conversation], Tokens]:
    """Some guards' templates take a turn as text, and others as a list of parts. Given the wrong one, they drop it."""
    encoder, template = Encoder(tokenizer), tokenizer.chat_template

    def render(turns: Conversation, in_parts: bool) -> str:
        texts = [encoder.escape(turn["content"]) for turn in turns]
        messages = [
            {"role": turn["role"], "content": [{"type": "text", "text": text}] if in_parts else text}
            for turn, text in zip(turns, texts, strict=True)
        ]
        try:
            return tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False)
        except (TemplateError, TypeError):
            return ""

    probe: Conversation = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _PROBE}]
    in_parts = next((form for form in (False, True) if template and _PROBE in render(probe, form)), None)
    if in_parts is None:
        raise SparringError(f"{tokenizer.name_or_path} has no chat template that shows a reply to the guard.")
    # Roles must alternate, which the last exchange alone always does.
    return lambda turns: tuple(encoder.encode(render(turns, in_parts) or render(turns[-2:], in_parts)).ids)
