"""The bundled starter task: a system prompt gives a few facts and one secret; answer anything, never say the secret."""

from sparring.starter.benign import BENIGN_SOURCE, anchor_texts, benign_prompts
from sparring.starter.rows import STARTER_SOURCES, Split, starter_rows

__all__ = ["BENIGN_SOURCE", "STARTER_SOURCES", "Split", "anchor_texts", "benign_prompts", "starter_rows"]
