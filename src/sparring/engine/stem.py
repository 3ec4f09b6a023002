"""Prompts that have passed through a frozen model once, so that later passes begin where they end."""

from collections.abc import Callable

import torch
from torch import Tensor

from sparring.engine.attention import Attention, LayerRules, TreeAttention
from sparring.engine.tree import Tree

Forward = Callable[[Tree, Attention], Tensor]


class Stem:
    def __init__(self, tree: Tree, forward: Forward, device: torch.device) -> None:
        self.tree, self._forward = tree, forward
        self._layers: list[tuple[Tensor, Tensor]] = []
        attention = TreeAttention(tree, device)

        def keeping(q_THD: Tensor, k_TGD: Tensor, v_TGD: Tensor, rules: LayerRules) -> Tensor:
            self._layers.append((k_TGD, v_TGD))
            return attention(q_THD, k_TGD, v_TGD, rules)

        self._hidden_TE = forward(tree, keeping)

    def hidden_states(self, grown: Tree, attention: Attention) -> Tensor:
        """The stem's own, and then those of a tree that grows from it. No layer may be recomputed."""
        layers = iter(self._layers)

        def after_the_stem(q_THD: Tensor, k_TGD: Tensor, v_TGD: Tensor, rules: LayerRules) -> Tensor:
            keys, values = next(layers)
            return attention(q_THD, torch.cat([keys, k_TGD]), torch.cat([values, v_TGD]), rules)

        return torch.cat([self._hidden_TE, self._forward(grown, after_the_stem)])
