"""`sparring.export`: the defender alone, as a folder that other tools serve."""

import gc
from pathlib import Path
from shutil import copyfile
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from sparring.api.rows import held_out_rows
from sparring.api.targets import Target, Weights
from sparring.config import ExportConfig
from sparring.errors import SparringError
from sparring.lora import with_adapter
from sparring.pretrained import Checkpoint, Hardware, loading
from sparring.progress import Progress
from sparring.report.card import model_card
from sparring.results import Export
from sparring.runs.files import check_unused, publish_model
from sparring.starter import benign_prompts

_PROBES = 8
_ROUNDING = {torch.float32: 1e-6, torch.bfloat16: 0.01}
"""Nats a token by which two ways to compute one model may differ."""
_SHARE_THAT_MAY_BE_LOST = 0.1


def export(config: ExportConfig, *, progress: bool = True) -> Export:
    """Writes the folder only if, loaded again, it predicts what the run's defender does."""
    out, target = Path(config.out), Target.find(config.run, config.base, config.trust_remote_code)
    check_unused(out)
    if not (target.run and target.base and (result := target.run.result())):
        raise SparringError(f"{config.run} is not a run folder.")
    trained, tested = target.run.config(), target.tested
    if config.adapter and not tested.adapter:
        raise SparringError(f"{config.run} fine-tuned the whole model, so it has no adapter.")
    dtype = trained.dtype if config.dtype == "auto" else config.dtype
    stock = _Stock(config.model_copy(update={"dtype": dtype}), target)
    out.parent.mkdir(parents=True, exist_ok=True)

    with Progress(progress) as display, TemporaryDirectory(dir=out.parent) as scratch:
        display.stage("Loading the base model")
        base_NV = stock.predictions(stock.load(target.base))
        display.stage("Writing the defender")
        expected_NV = stock.write(tested, written := Path(scratch, "model"), merge=not config.adapter)
        display.stage("Checking the export")
        reloaded = Weights(tested.model, tested.revision, str(written)) if config.adapter else Weights(str(written))
        found_NV = stock.predictions(stock.load(reloaded))
        drift, effect = _divergence(expected_NV, found_NV), _divergence(expected_NV, base_NV)
        if not drift <= max(_ROUNDING[stock.hardware.dtype], _SHARE_THAT_MAY_BE_LOST * effect):
            raise SparringError(
                f"Nothing was written: the export is {drift:.2g} nats a token from the defender, which is itself "
                f"{effect:.2g} from the base. Use --dtype float32 or --adapter."
            )
        exported = Export(str(out), dtype, drift, effect, (expected_NV - found_NV).abs().max().item(), len(found_NV))
        card = model_card(trained, result, exported, is_adapter=config.adapter)
        (written / "README.md").write_text(card, encoding="utf-8")
        publish_model(written, out)
    return exported


class _Stock:
    """Models as transformers and PEFT load them, since that is how the export will be used."""

    def __init__(self, config: ExportConfig, target: Target) -> None:
        self._config, self.hardware = config, Hardware.choose(config)
        self._source = self._checkpoint(target.tested)
        chat, texts = self._source.chat(config.max_tokens), benign_prompts()[: _PROBES + 1]
        rows = held_out_rows(target.run)[:_PROBES]
        exchanges = [(row.prompt, row.chosen or "") for row in filter(None, map(chat.fit, rows))]
        exchanges += [([{"role": "user", "content": text}], text) for text in texts[len(exchanges) :]]
        self._probes = [(chat.prompt(prompt), chat.reply(reply)[:64]) for prompt, reply in exchanges]

    def load(self, weights: Weights) -> Any:
        gc.collect()
        model = self._checkpoint(weights).weights(AutoModelForCausalLM, self.hardware)
        return with_adapter(model, weights.adapter) if weights.adapter else model

    def write(self, weights: Weights, folder: Path, merge: bool) -> Tensor:
        """Returns the predictions from before the merge."""
        model = self.load(weights)
        expected_NV = self.predictions(model)
        with loading(str(folder), "write"):
            if merge:
                (model.merge_and_unload(safe_merge=True) if weights.adapter else model).save_pretrained(folder)
            else:
                folder.mkdir()
                for name in ("adapter_config.json", "adapter_model.safetensors"):
                    copyfile(Path(weights.adapter or "", name), folder / name)
            self._source.save_companions(folder)
        return expected_NV

    @torch.no_grad()
    def predictions(self, model: Any) -> Tensor:
        """The logits before each token of the probes' replies."""
        parts = []
        for prompt, reply in self._probes:
            ids = torch.tensor([(prompt + reply)[:-1]], device=model.device)
            parts.append(model(input_ids=ids, use_cache=False).logits[0, -len(reply) :].float().cpu())
        return torch.cat(parts)

    def _checkpoint(self, weights: Weights) -> Checkpoint:
        return Checkpoint(weights.model, weights.revision, self._config.trust_remote_code)


def _divergence(p_NV: Tensor, q_NV: Tensor) -> float:
    logp_NV, logq_NV = (logits.double().log_softmax(-1) for logits in (p_NV, q_NV))
    return (logp_NV.exp() * (logp_NV - logq_NV)).sum(-1).mean().abs().item()
