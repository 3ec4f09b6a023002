"""The plain twin of the fast path: the model's own forward pass and cache. It is right for every architecture."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from transformers import GenerationConfig, LogitsProcessorList

from sparring.engine.choice import Chooser, Sampling
from sparring.engine.path import Continuation, Request
from sparring.records import Tokens


class PlainPath:
    def __init__(self, model: Any) -> None:
        self._model = model
        # generate() fills whatever it is not told from the checkpoint's settings.
        model.generation_config = GenerationConfig()

    def logps(self, items: Sequence[Continuation], budget: int) -> Tensor:
        return torch.stack([self._logp(item) for item in items])

    def remembering(self, prompts: Sequence[Tokens]) -> "PlainPath":
        return self

    def remembered(self, item: Continuation) -> int:
        return 0

    def sample(self, requests: Sequence[Request], sampling: Sampling, budget: int) -> list[list[Tokens]]:
        return [self._sample(request, sampling) for request in requests]

    def _logp(self, item: Continuation) -> Tensor:
        inputs, reply = (torch.tensor(ids, device=self._model.device) for ids in (item.inputs, item.reply))
        logits = self._model(input_ids=inputs[None], use_cache=False).logits[0, -len(reply) :]
        return logits.float().log_softmax(-1).gather(1, reply[:, None]).sum()

    def _sample(self, request: Request, sampling: Sampling) -> list[Tokens]:
        device, start = self._model.device, len(request.prompt)
        prompts = torch.tensor([request.prompt] * len(request.seeds), device=device)
        samples = torch.arange(len(prompts), device=device)
        choose = Chooser(sampling, request.seeds, self._model.get_output_embeddings().weight.shape[0], device)

        def only_the_choice(ids: Tensor, logits: Tensor) -> Tensor:
            return one_hot(choose(logits.float(), ids.shape[1] - start, samples), logits.shape[1]).float()

        output = self._model.generate(
            input_ids=prompts,
            attention_mask=torch.ones_like(prompts),
            do_sample=False,
            logits_processor=LogitsProcessorList([only_the_choice]),
            max_new_tokens=sampling.max_tokens,
            eos_token_id=sorted(sampling.end_ids),
            pad_token_id=min(sampling.end_ids),
        )
        return [sampling.until_end(tokens) for tokens in output[:, start:].tolist()]
