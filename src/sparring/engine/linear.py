"""Linear layers with a frozen weight, where most of a model's time goes. T rows, I inputs, O outputs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn
from torch.nn.functional import linear, rms_norm

# torch's default for fp32 is MKL. It reaches under half of oneDNN's rate on AMD processors with AVX-512, and is up to
# a quarter faster elsewhere. Timing the two would let the choice, and so the rounding, differ when a run resumes.
_PREFERS_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
)
# For so few rows, as in decoding, MKL is up to twice as fast with the weight on the left.
_FEW_ROWS = 128
PASSES_TO_REPAY, MOST_PACKED_BYTES = 64, 2**31


def frozen_linear(x_TI: Tensor, weight_OI: Tensor, bias_O: Tensor | None = None) -> Tensor:
    if weight_OI.requires_grad and torch.is_grad_enabled():  # As in full fine-tuning.
        return linear(x_TI, weight_OI, bias_O)
    if x_TI.is_cpu and x_TI.dtype == torch.float32 and _PREFERS_ONEDNN:
        return _OneDnnLinear.apply(x_TI, weight_OI, bias_O)
    if x_TI.is_cpu and x_TI.numel() <= _FEW_ROWS * x_TI.shape[-1] and bias_O is None and not x_TI.requires_grad:
        return (weight_OI @ x_TI.flatten(0, -2).T).T.contiguous().view(*x_TI.shape[:-1], len(weight_OI))
    return linear(x_TI, weight_OI, bias_O)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x_TI: Tensor, weight_OI: Tensor, bias_O: Tensor | None) -> Tensor:
        ctx.weight_OI = weight_OI
        return _onednn(x_TI, weight_OI, bias_O)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return frozen_linear(gradients[0], ctx.weight_OI.T), None, None


def streamline(model: Any) -> None:
    """Sends linear layers through `frozen_linear`, LoRA layers past PEFT's temporaries, and norms to one kernel."""
    for name, layer in model.named_modules():
        if type(layer) is lora.Linear and not layer.lora_variant and not any(layer.lora_bias.values()):
            layer.forward = partial(_adapted, layer)
        elif type(layer) is nn.Linear and ".lora_" not in name:
            layer.forward = partial(_plain, layer)  # type: ignore[method-assign]
        elif fused := _fused_norm(layer):
            layer.forward = fused


@contextmanager
def packed(model: Any, rows: int, passes: int) -> Iterator[None]:
    """For many passes over few rows on a CPU: a copy of each weight, with its adapter merged, in oneDNN's layout."""
    layers = [layer for layer in model.modules() if getattr(layer.forward, "func", None) is _adapted]
    covered = {part for layer in layers for part in layer.modules()}
    layers = [layer for layer in layers if type(layer.base_layer) is nn.Linear]
    layers += [layer for layer in model.modules() if type(layer) is nn.Linear and layer not in covered]
    fits = all(
        _is_whole(weight := layer.weight) and weight.is_cpu and weight.dtype == torch.float32 for layer in layers
    )
    fits = fits and sum(layer.weight.nbytes for layer in layers) <= MOST_PACKED_BYTES
    if not (fits and passes >= PASSES_TO_REPAY and torch.backends.mkldnn.is_available()):
        layers = []
    forwards = [layer.forward for layer in layers]
    try:
        for layer in layers:
            weight = torch.ops.mkldnn._reorder_linear_weight(_merged(layer), rows)
            layer.forward = partial(_onednn, weight_OI=weight, bias_O=layer.bias)
        yield
    finally:
        for layer, forward in zip(layers, forwards, strict=True):
            layer.forward = forward


def _is_whole(weight: Tensor) -> bool:
    return type(weight) is nn.Parameter


def _plain(layer: Any, x: Tensor) -> Tensor:
    # Looked up on each pass, because sharding and full fine-tuning swap a layer's weights.
    return frozen_linear(x, layer.weight, layer.bias)


def _onednn(x_TI: Tensor, weight_OI: Tensor, bias_O: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x_TI, weight_OI, bias_O, "none", [], "")


def _merged(layer: Any) -> Tensor:
    name = next(iter(getattr(layer, "active_adapters", ())), None)
    if name not in getattr(layer, "scaling", ()):
        return layer.weight
    return layer.weight.addmm(layer.lora_B[name].weight, layer.lora_A[name].weight, alpha=layer.scaling[name])


def _fused_norm(layer: Any) -> Callable[[Tensor], Tensor] | None:
    """torch's kernel for a layer, if a trial shows that it is the usual RMS norm."""
    if not type(layer).__name__.endswith("RMSNorm") or not hasattr(layer, "variance_epsilon"):
        return None
    if not _is_whole(weight_I := layer.weight):
        return None

    def fused(x: Tensor) -> Tensor:
        return rms_norm(x, weight_I.shape, layer.weight, layer.variance_epsilon)

    trial_I = torch.linspace(-1, 3, weight_I.numel()).to(weight_I).view(1, *weight_I.shape)
    expected_I = layer(trial_I)
    return fused if torch.allclose(fused(trial_I), expected_I, rtol=2 * torch.finfo(weight_I.dtype).eps) else None


def _adapted(layer: Any, x: Tensor) -> Tensor:
    # A loaded adapter need not cover every layer that another one does.
    name = next(iter(layer.active_adapters), None)
    if name not in layer.scaling:
        return layer.base_layer(x)
    x_TI, base, scale = x.reshape(-1, x.shape[-1]), layer.base_layer, layer.scaling[name]
    down, up = layer.lora_A[name].weight.to(x.dtype), layer.lora_B[name].weight.to(x.dtype)
    # Merging costs one pass over the weight, and saves one over the rows. In bf16 it would round small updates away.
    mergeable = type(base) is nn.Linear and x.dtype == torch.float32 and not torch.is_grad_enabled()
    if mergeable and len(x_TI) > x.shape[-1]:
        return frozen_linear(x, _merged(layer), base.bias)
    return base(x_TI).addmm_(x_TI @ down.T, up.T, alpha=scale).view(*x.shape[:-1], -1)
