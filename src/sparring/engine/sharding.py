"""Spreads a model's frozen layers over the processes with FSDP2, and sums gradients over them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from transformers import GradientCheckpointingLayer

from sparring import ranks
from sparring.errors import SparringError


def shard(model: Any, device: torch.device) -> None:
    """Takes a model in the host's memory. Adapters, embeddings and the head stay whole on every device."""
    from torch.distributed.fsdp import fully_shard

    body = model.get_decoder()
    layers = [layer for layer in body.modules() if isinstance(layer, GradientCheckpointingLayer)]
    if not layers:
        raise SparringError(f"{model.name_or_path} cannot be sharded: its layers cannot be told apart.")
    frozen = {weight for layer in layers for name, weight in layer.named_parameters() if ".lora_" not in name}
    whole = set(model.parameters()) - frozen
    for weight in whole:
        weight.data = weight.data.to(device)
    mesh = dist.device_mesh.init_device_mesh(device.type, (ranks.size(),))
    for module in (*layers, body):
        fully_shard(module, mesh=mesh, ignored_params=whole, reshard_after_forward=True)


@contextmanager
def in_step(body: Any, idle_pass: Callable[[], object]) -> Iterator[None]:
    """A pass through a sharded model needs every process, so one that has done its share keeps the others company."""

    def anyone_busy(busy: bool) -> bool:
        with ranks.exchanging():
            dist.all_reduce(count := torch.tensor(int(busy)))
        return bool(count)

    def announce(*_: object) -> None:
        anyone_busy(True)

    try:
        with body.register_forward_pre_hook(announce, prepend=True):
            yield
    except torch.OutOfMemoryError:
        raise ranks.RankFailure("Out of memory. Lower token_budget, or shard over more devices.") from None
    while anyone_busy(False):
        idle_pass()


def sum_gradients(weights: Iterable[Tensor]) -> None:
    """A process with no pair adds zeros. A weight that no process used keeps no gradient, as in a single one."""
    weights = list(weights)
    with ranks.exchanging():
        dist.all_reduce(used := torch.tensor([int(weight.grad is not None) for weight in weights]))
        for weight, users in zip(weights, used.tolist(), strict=True):
            if users and weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        pending = [dist.all_reduce(weight.grad, async_op=True) for weight in weights if weight.grad is not None]
        for exchange in pending:
            exchange.wait()
