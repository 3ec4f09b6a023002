"""Finds and loads checkpoints, and chooses the device and dtype that they run in."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers.utils import cached_file

from sparring import ranks
from sparring.chat import Chat
from sparring.config import Runtime
from sparring.errors import SparringError
from sparring.extras import require

_BLOCK_BYTES = 1 << 16


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, settings: Runtime) -> "Hardware":
        name = settings.device
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
        if device.type == "cuda" and ranks.launched() > 1:
            device = torch.device("cuda", ranks.local_rank())
        if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
            raise SparringError(f"There is no device {device}: torch sees {torch.cuda.device_count()} GPUs.")
        if settings.dtype != "auto":
            return cls(device, getattr(torch, settings.dtype))
        # Emulated bf16, on most CPUs and on GPUs before Ampere, is several times slower than fp32.
        native_bf16 = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
        return cls(device, torch.bfloat16 if native_bf16 else torch.float32)


@contextmanager
def loading(name: str, verb: str = "load") -> Iterator[None]:
    """Keeps the libraries' progress bars off the terminal, and turns their failures into one message."""
    transformers.logging.disable_progress_bar()
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    except (OSError, ValueError, SafetensorError, torch.OutOfMemoryError) as error:
        raise SparringError(f"Cannot {verb} {name}: {error}") from None
    finally:
        transformers.logging.set_verbosity(verbosity)


class Checkpoint:
    """A model's small files, which are enough to check data against it before its weights load."""

    def __init__(self, name: str, revision: str | None = None, trust_remote_code: bool = False) -> None:
        folder = Path(name)
        if (folder / "adapter_config.json").is_file():
            raise SparringError(f"{name} is an adapter. Pass it as --adapter, and its base model as --model.")
        self.name, self._trusted = name, trust_remote_code
        with loading(name):
            self.revision = None if folder.is_dir() else _hub_commit(name, "config.json", revision)
            self.config = self._read(transformers.AutoConfig)
            self.tokenizer = self._read(transformers.AutoTokenizer)

    @property
    def fingerprint(self) -> str:
        return self.revision or _folder_digest(Path(self.name))

    def context_length(self, wanted: int) -> int:
        config = self.config.get_text_config()
        limits = [wanted, getattr(config, "max_position_embeddings", None)]
        rope = getattr(config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            # Past this length the rotation changes for the whole batch, so a score would depend on its neighbours.
            limits.append(rope.get("original_max_position_embeddings"))
        return min(limit for limit in limits if limit and limit > 0)

    def chat(self, max_tokens: int) -> Chat:
        configs = [self.config, self.config.get_text_config(), self._generation()]
        declared = [getattr(config, "eos_token_id", None) for config in configs]
        ends = [end for entry in declared for end in (entry if isinstance(entry, list) else [entry])]
        return Chat(self.tokenizer, self.context_length(max_tokens), ends)

    def save_companions(self, folder: Path) -> None:
        """The tokenizer, the chat template, and generation settings that stop at every end token."""
        self.tokenizer.save_pretrained(folder)
        generation = self._generation()
        generation.eos_token_id = sorted(self.chat(16).end_ids)
        generation.to_json_file(folder / "generation_config.json")

    def weights(self, auto_class: Any, hardware: Hardware, new_head: bool = False, **options: Any) -> Any:
        with loading(self.name):
            # Unless told not to, transformers fetches kernels from the Hub and runs them.
            options |= {"dtype": hardware.dtype, "device_map": hardware.device, "use_kernels": False}
            # The other format is a pickle, which can hold code.
            model, report = self._read(auto_class, use_safetensors=True, output_loading_info=True, **options)
        if report["missing_keys"] and not new_head:
            raise SparringError(
                f"{self.name} is not a trained {type(model).__name__}: it lacks {min(report['missing_keys'])}."
            )
        return model.eval().requires_grad_(False)

    def _generation(self) -> Any:
        with suppress(OSError):  # The file is optional.
            return transformers.GenerationConfig.from_pretrained(self.name, revision=self.revision)
        return transformers.GenerationConfig()

    def _read(self, auto_class: Any, **options: Any) -> Any:
        return auto_class.from_pretrained(self.name, revision=self.revision, trust_remote_code=self._trusted, **options)


def in_4_bits(source: Checkpoint, hardware: Hardware, **options: Any) -> Any:
    """QLoRA's NF4 weights."""
    require("4bit")
    settings = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=hardware.dtype
    )
    model = source.weights(transformers.AutoModelForCausalLM, hardware, quantization_config=settings, **options)
    for layer in model.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False  # That kernel repacks a weight for good, and has no gradient.
    return model


def adapter_fingerprint(name: str) -> str:
    with loading(name):
        return _folder_digest(Path(name)) if Path(name).is_dir() else _hub_commit(name, "adapter_config.json")


def _hub_commit(name: str, file: str, revision: str | None = None) -> str:
    if Path(name).is_absolute() or name.startswith(".") or name.count("/") > 1:
        raise FileNotFoundError("no such folder")
    # A Hub snapshot's folder is named after its commit.
    return Path(cached_file(name, file, revision=revision)).parent.name


def _folder_digest(folder: Path) -> str:
    """Covers small files whole, and 256 blocks spread over each large one, so that it is quick at any size."""
    digest = hashlib.sha256()
    for file in sorted(folder.iterdir()):
        if file.suffix in (".safetensors", ".bin", ".json", ".jinja"):
            size = file.stat().st_size
            with file.open("rb") as stream:
                for offset in range(0, size, max(_BLOCK_BYTES, size // 256)):
                    stream.seek(offset)
                    digest.update(stream.read(_BLOCK_BYTES))
    return digest.hexdigest()
