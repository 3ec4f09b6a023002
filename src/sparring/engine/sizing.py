"""Estimates a training run's peak memory from the model's shape alone."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, GradientCheckpointingLayer

from sparring.config import Config
from sparring.engine.budget import Budget
from sparring.engine.linear import MOST_PACKED_BYTES, PASSES_TO_REPAY
from sparring.lora import adapted_layers
from sparring.pretrained import Hardware, loading

_LIBRARIES = {"cpu": 0.5 * 2**30, "cuda": 0.7 * 2**30}
_TRAINED_BYTES = 16
"""A weight, its gradient and Adam's two moments, in fp32."""
_QUANTIZED_BYTES = 0.5 + 4 / 64


def expected_memory(
    shape: Any, config: Config, hardware: Hardware, processes: int, longest_pair: int
) -> dict[str, float]:
    """Bytes on each device, by part, for a model with this transformers config."""
    with loading(config.model), torch.device("meta"):
        model = AutoModelForCausalLM.from_config(shape, trust_remote_code=config.trust_remote_code)
    size, total = hardware.dtype.itemsize, _count(model)
    layers = [layer for layer in model.modules() if isinstance(layer, GradientCheckpointingLayer)] or [model]
    in_layers = sum(map(_count, layers))
    shapes = [layer.weight.shape for layer in adapted_layers(model, "CAUSAL_LM").values()]
    adapter = config.lora_rank * sum(map(sum, shapes)) * _TRAINED_BYTES

    weights = (total - in_layers) * size + in_layers * (_QUANTIZED_BYTES if config.load_in_4bit else size)
    if config.shard and processes > 1:
        weights -= in_layers * size * (1 - 1 / processes - 3 / len(layers))  # Up to three layers are whole at a time.
    defender = total * (_TRAINED_BYTES + size) if config.full_finetune else adapter
    attacker = adapter if config.attacks and not config.attacker_model else 0

    # What one token passes through in a layer: the outputs of its linear maps, and about as much again between them.
    per_layer = 2 * size * sum(shape[0] for shape in shapes) / len(layers)
    budget = Budget.default(hardware.device, shape, config.token_budget)
    scoring = (
        budget.tokens if config.attacks else min(budget.tokens, config.prompts_per_round * longest_pair)
    ) * per_layer
    kept_layers = 2 if config.activation_checkpointing else len(layers)
    training = per_layer * max(budget.training * kept_layers, 2 * longest_pair)
    packs = hardware.device.type == "cpu" and total * size <= MOST_PACKED_BYTES and not config.load_in_4bit
    answers = config.needs_judge or config.referees or config.anchors_per_round
    sampling = total * size if packs and answers and config.reply_tokens >= PASSES_TO_REPAY else 0
    return {
        "libraries": _LIBRARIES[hardware.device.type],
        "weights": weights,
        "players and their optimizers": defender + attacker,
        "working memory": max(scoring + sampling, training),
    }


def _count(module: Any) -> int:
    return sum(weight.numel() for weight in module.parameters())
