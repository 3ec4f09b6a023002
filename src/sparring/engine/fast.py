"""The fast path: prefix trees for scoring and prefill, and the output head on scored positions only."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparring.engine.attention import Attention, TreeAttention, hidden_states, rotates_by_length, to_device
from sparring.engine.cache import Cache
from sparring.engine.choice import Chooser, Sampling
from sparring.engine.decode import Decoder
from sparring.engine.head import Head
from sparring.engine.linear import packed
from sparring.engine.path import Continuation, Request
from sparring.engine.stem import Stem
from sparring.engine.tree import Tree
from sparring.records import Tokens

# A position's logits take about as much memory as this many tokens do in a layer.
_TOKENS_PER_LOGIT_ROW = 8


class FastPath:
    def __init__(self, model: Any) -> None:
        self._model, self._body = model, model.get_decoder()
        self._head = Head(model)
        self._decode = Decoder(self._body, self._head)
        self._device = model.device
        self._stem: Stem | None = None

    def remembering(self, prompts: Sequence[Tokens]) -> "FastPath":
        path = copy(self)
        if not rotates_by_length(self._body):
            path._stem = Stem(Tree(prompts), self._hidden_states, self._device)
        return path

    def remembered(self, item: Continuation) -> int:
        return len(self._stem.tree.path_along(item.inputs[:-1])) if self._stem else 0

    def logps(self, items: Sequence[Continuation], budget: int) -> Tensor:
        stem = self._stem
        tree = Tree([item.inputs for item in items], stem.tree if stem else None)
        hidden_TE = (stem.hidden_states if stem else self._hidden_states)(tree, TreeAttention(tree, self._device))
        lengths = np.array([len(item.reply) for item in items])
        sources = np.concatenate([path[-length:] for path, length in zip(tree.paths, lengths, strict=True)])
        targets = np.concatenate([item.reply for item in items])
        # Replies that begin alike share their first predictions too.
        scored, repeats = np.unique(np.stack([sources, targets]), axis=1, return_inverse=True)
        sources_N, targets_N = to_device(scored, self._device)
        chunk = max(1, budget // _TOKENS_PER_LOGIT_ROW)
        logp_N = self._head.logps(hidden_TE.index_select(0, sources_N), targets_N, chunk)
        # Summing rows of a padded table is deterministic on a GPU, which adding by index is not.
        table = np.full((len(items), lengths.max()), len(logp_N))
        table[np.arange(lengths.max()) < lengths[:, None]] = repeats.ravel()
        padded_N = torch.cat([logp_N, logp_N.new_zeros(1)])
        return padded_N.index_select(0, to_device(table.ravel(), self._device)).view(table.shape).sum(1)

    def sample(self, requests: Sequence[Request], sampling: Sampling, budget: int) -> list[list[Tokens]]:
        count = len(requests[0].seeds)
        tree = Tree([request.prompt for request in requests])
        cache = Cache(tree.paths, count, sampling.max_tokens, self._device)
        ends_P = to_device([path[-1] for path in tree.paths], self._device)
        hidden_PE = self._hidden_states(tree, cache.filling(TreeAttention(tree, self._device)))[ends_P]
        seeds = [seed for request in requests for seed in request.seeds]
        choose = Chooser(sampling, seeds, self._head.vocabulary, self._device)
        with packed(self._model, len(seeds), sampling.max_tokens):
            tokens = self._decode(cache, self._head.logits(hidden_PE).repeat_interleave(count, 0), choose, sampling)
        samples = [sampling.until_end(row) for row in tokens.tolist()]
        return [samples[start : start + count] for start in range(0, len(samples), count)]

    def _hidden_states(self, tree: Tree, attention: Attention) -> Tensor:
        tokens_T, positions_T = to_device(np.array([tree.tokens, tree.positions]), self._device)
        return hidden_states(self._body, tokens_T, positions_T, attention)
