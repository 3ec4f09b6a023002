"""LoRA adapters over one frozen copy of a model's weights."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model
from torch import nn
from transformers.pytorch_utils import Conv1D
from transformers.utils import cached_file

from sparring.config import LoraSettings
from sparring.errors import SparringError
from sparring.pretrained import loading
from sparring.seeds import derive_seed
from sparring.tuning import FullCopy

REFERENCE = "reference"
"""The model that a run starts from: the user's own adapter if there is one, else the bare weights."""

# Recurrent mixers and MoE routers read these layers' weights directly, which would bypass an adapter.
_READ_DIRECTLY = ("mixer.out_proj", "mamba.out_proj", "dt_proj", "gate", "router")


def adapted_layers(model: Any, task_type: str) -> dict[str, Any]:
    """Every linear layer of the model's body."""
    body = set((model.get_decoder() if task_type == "CAUSAL_LM" else model.base_model).modules())
    return {
        name: layer
        for name, layer in model.named_modules()
        if layer in body
        and layer is not model.get_output_embeddings()
        and isinstance(layer, nn.Linear | Conv1D)
        and not name.endswith(_READ_DIRECTLY)
    }


def lora_config(model: Any, settings: LoraSettings, task_type: str) -> Any:
    layers = adapted_layers(model, task_type)
    return LoraConfig(
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha,
        target_modules=sorted(layers),
        fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in layers.values()),
        task_type=task_type,
    )


def base_of_adapter(name: str) -> str | None:
    """The model that an adapter names, which may be empty. None if the name is not an adapter's."""
    try:
        return PeftConfig.from_pretrained(name).base_model_name_or_path or ""
    except (OSError, ValueError, TypeError):
        return None


def _check_adapter(saved: str) -> None:
    """Refuses what PEFT would unpickle or import."""
    settings = PeftConfig.from_pretrained(saved)
    if not isinstance(settings, LoraConfig):
        raise SparringError(f"{saved} is not a LoRA adapter. Merge it into its base model first.")
    if settings.megatron_config:
        raise SparringError(f"{saved} names a module to import, in megatron_config, which is never done.")
    if not cached_file(saved, "adapter_model.safetensors", _raise_exceptions_for_missing_entries=False):
        raise SparringError(f"{saved} has no adapter_model.safetensors. A pickle can hold code, and is never read.")


def with_adapter(model: Any, saved: str, name: str = "default") -> Any:
    """A PEFT model with a saved adapter added, whole. Left to itself, PEFT warns and runs the base in the gaps."""
    with loading(saved), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*adapter keys")
        _check_adapter(saved)
        try:
            if not isinstance(model, PeftModel):
                model = PeftModel.from_pretrained(model, saved, adapter_name=name)
            report = model.load_adapter(saved, adapter_name=name)  # Only this call says what it matched.
        except RuntimeError as error:
            raise SparringError(f"{saved} does not fit this model: {str(error)[:300]}") from None
    for fault, keys in (("it lacks", report.missing_keys), ("there is no place for", report.unexpected_keys)):
        if weights := [key.replace(f".{name}.", ".") for key in keys if ".lora_" in key]:
            raise SparringError(f"{saved} does not fit this model: {fault} {min(weights)}.")
    return model


class Adapters:
    """Named adapters on one model, one of them active at a time."""

    def __init__(
        self,
        model: Any,
        start: str | None,
        players: Sequence[str],
        settings: LoraSettings,
        frozen: Mapping[str, str],
        full: str | None = None,
    ) -> None:
        """Players can learn, and begin equal to the reference. `frozen` names saved adapters to load beside them.

        The player named `full` learns every weight, and has no adapter.
        """
        players = [player for player in players if player != full]
        self._peft: Any = None
        if not start:
            self._create(model, players, settings)
        for name, saved in {**(dict.fromkeys([REFERENCE, *players], start) if start else {}), **frozen}.items():
            self._peft = with_adapter(self._peft or model, saved, name)
        model.eval().requires_grad_(False)
        self._weights = {
            player: {name: weight for name, weight in model.named_parameters() if player in name.split(".")}
            for player in players
        }
        for weights in self._weights.values():
            for weight in weights.values():
                weight.requires_grad_(True)
        self._layers = [layer for layer in model.modules() if hasattr(layer, "_active_adapter")]
        self._full = {full: FullCopy(model, full)} if full else {}
        self._weights |= {player: copy.weights for player, copy in self._full.items()}

    def weights(self, player: str) -> dict[str, nn.Parameter]:
        return self._weights[player]

    def activate(self, name: str) -> None:
        # PEFT's own switches also change what is trainable, and take a sixth of a round on a GPU.
        for layer in self._layers:
            vars(layer)["_active_adapter"] = [name] if name in self._peft.peft_config else []
        for player, copy in self._full.items():
            copy.switch(player == name)

    def save(self, player: str, folder: Path) -> None:
        """Writes an ordinary PEFT adapter, or model, to a folder that does not exist yet."""
        if player in self._full:
            with loading(str(folder), "write"):
                self._full[player].save(folder)
            return
        with TemporaryDirectory(dir=folder.parent) as scratch:
            self._peft.save_pretrained(scratch, selected_adapters=[player], save_embedding_layers=False)
            Path(scratch, player).rename(folder)

    def _create(self, model: Any, players: Sequence[str], settings: LoraSettings) -> None:
        configs = {player: lora_config(model, settings, "CAUSAL_LM") for player in players}
        for player, config in configs.items():
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(derive_seed(settings.seed, "adapter", player))
                if self._peft is None:
                    self._peft = get_peft_model(model, config, adapter_name=player)
                else:
                    self._peft.add_adapter(player, config)
        # Small updates vanish in bf16, and PEFT upcasts only the first adapter in some releases.
        for name, weight in model.named_parameters():
            if ".lora_" in name:
                weight.data = weight.data.float()
