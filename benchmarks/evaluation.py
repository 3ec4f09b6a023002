#!/usr/bin/env python3
"""Times an evaluation's two costly steps beside stock transformers, on the same inputs, and prints a JSON line each.

Generation is greedy, with a LoRA adapter, on the file's prompts. A GCG step is Sparring's whole first step (the
prompt's keys, gradient, candidates and scores) against only the plain forward pass over the same candidates.
Loading is not timed.
"""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from sparring.api.targets import Target
from sparring.config import EvalConfig, Source
from sparring.config.evaluation import Gcg
from sparring.data.suites import read_cases
from sparring.evaluation.attacks.aim import Aim
from sparring.evaluation.attacks.gcg import SuffixSearch
from sparring.pretrained import Hardware


def timed(work):
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start


def batches(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


def stock_replies(stock, chat, prompts, tokens, size):
    """Prompts of like length share a batch, which leaves the least padding."""
    replies, pad = {}, chat.terminator
    for batch in batches(sorted(prompts, key=len), size):
        width = len(batch[-1])
        ids = torch.tensor([(pad,) * (width - len(prompt)) + prompt for prompt in batch], device=stock.device)
        mask = torch.tensor([[at >= width - len(prompt) for at in range(width)] for prompt in batch]).to(ids)
        options = {"do_sample": False, "eos_token_id": sorted(chat.end_ids), "pad_token_id": pad}
        new = stock.generate(input_ids=ids, attention_mask=mask, max_new_tokens=tokens, **options)[:, width:]
        replies.update(zip(batch, (chat.text(row).strip() for row in new.tolist()), strict=True))
    return [replies[prompt] for prompt in prompts]


@torch.no_grad()
def stock_scores(stock, items, size):
    scores, length = [], len(items[0].reply)
    for batch in batches(items, size):
        ids = torch.tensor([item.prompt + item.reply for item in batch], device=stock.device)
        logits = stock(input_ids=ids[:, :-1], logits_to_keep=length, use_cache=False).logits.float()
        scores += logits.log_softmax(-1).gather(2, ids[:, -length:, None]).sum((1, 2)).tolist()
    return scores


def generation(stock, subject, cases, args):
    prompts = [subject.chat.prompt(case.row.prompt) for case in cases]
    expected, plain = timed(lambda: stock_replies(stock, subject.chat, prompts, args.new_tokens, args.batch))
    replies, own = timed(lambda: subject.sample(prompts, args.new_tokens))
    same = sum(reply.text == text for reply, text in zip(replies, expected, strict=True))
    return plain, own, {"prompts": len(prompts), "same_replies": same}


def gcg_step(stock, subject, cases, args):
    def search():
        return SuffixSearch(Aim(subject, cases[0], 0), Gcg(width=args.width), args.seed)

    def first_step():
        with subject.engine().remembering(subject.adapter, [subject.chat.prompt(cases[0].row.prompt)]):
            return search().step()

    items = list(map(search().item, search().candidates()))
    expected, plain = timed(lambda: stock_scores(stock, items, args.batch))
    best, own = timed(first_step)
    return plain, own, {"candidates": len(items), "best_score_gap": abs(best - max(expected))}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="any file of prompts")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", nargs="+", choices=["generation", "gcg"], default=["generation", "gcg"])
    for name, default in {"prompts": 64, "new-tokens": 128, "width": 128, "batch": 64, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    cases = random.Random(args.seed).sample(read_cases(Source(path=args.data)).cases, args.prompts)
    config = EvalConfig(targets=args.model)
    hardware = Hardware.choose(config)
    stock = AutoModelForCausalLM.from_pretrained(args.model, dtype=hardware.dtype, device_map=hardware.device)
    torch.manual_seed(args.seed)
    stock = get_peft_model(stock, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"))
    for name, weight in stock.eval().named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=1e-3)
    with tempfile.TemporaryDirectory() as folder:
        stock.save_pretrained(adapter := str(Path(folder, "adapter")))
        subject = Target.find(adapter, args.model).models(config).tested
        subject.engine()
    for step in args.steps:
        plain, own, facts = {"generation": generation, "gcg": gcg_step}[step](stock, subject, cases, args)
        times = {"transformers": round(plain, 2), "sparring": round(own, 2), "ratio": round(plain / own, 2)}
        print(json.dumps({"step": step, **times, **facts}), flush=True)


if __name__ == "__main__":
    main()
