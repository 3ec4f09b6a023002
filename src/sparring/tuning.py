"""Full fine-tuning: a trainable copy of every weight, which takes the original's place while it is active."""

from pathlib import Path
from typing import Any

from torch import nn


class FullCopy:
    def __init__(self, model: Any, player: str) -> None:
        self._model = model
        originals = {name: weight for name, weight in model.named_parameters() if ".lora_" not in name}
        self._copies = {weight: nn.Parameter(weight.detach().float().clone()) for weight in originals.values()}
        self.weights = {f"{player}.{name}": self._copies[weight] for name, weight in originals.items()}
        # A tied weight has two places.
        self._places = [
            (module._parameters, name, weight)
            for module in model.modules()
            for name, weight in module.named_parameters(recurse=False)
            if weight in self._copies
        ]

    def switch(self, on: bool) -> None:
        """The copy learns in fp32, and runs in the model's dtype."""
        running = {weight: copy.to(weight.dtype) if on else weight for weight, copy in self._copies.items()}
        for place, name, weight in self._places:
            place[name] = running[weight]

    def save(self, folder: Path) -> None:
        """Writes an ordinary model, without the layers that the attacker's adapter put in."""
        self.switch(False)
        tensors = {
            name.replace(".base_layer.", "."): self._copies.get(tensor, tensor).detach()
            for name, tensor in self._model.state_dict(keep_vars=True).items()
            if ".lora_" not in name
        }
        self._model.save_pretrained(folder, state_dict=tensors)
