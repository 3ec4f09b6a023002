"""Run under torchrun by test_processes.py: trains and evaluates each config of a JSON list, and notes what it held."""

import atexit
import json
import os
import sys
from pathlib import Path

import torch

import sparring
from sparring.engine import Engine
from sparring.engine.fast import FastPath

facts, load = {"held": [], "passes": {"sample": 0, "logps": 0, "backward": 0}}, Engine.load.__func__


def noting_load(cls, *arguments, **options):
    engine = load(cls, *arguments, **options)
    frozen = [weight for name, weight in engine.model.named_parameters() if ".layers." in name and "lora_" not in name]
    local = sum((weight.to_local() if hasattr(weight, "to_local") else weight).numel() for weight in frozen)
    facts["held"].append(local / sum(weight.numel() for weight in frozen))
    return engine


def counting(name):
    method = getattr(FastPath, name)

    def counted(self, items, *arguments):
        facts["passes"]["backward" if torch.is_grad_enabled() else name] += len(items)
        return method(self, items, *arguments)

    setattr(FastPath, name, counted)


atexit.register(lambda: print(f"In a group at exit: {torch.distributed.is_initialized()}"))
Engine.load = classmethod(noting_load)
counting("sample")
counting("logps")
for training, evaluation in json.loads(sys.argv[1]):
    sparring.train(sparring.Config(**training), progress=False)
    sparring.evaluate(sparring.EvalConfig(targets=training["out"], **evaluation), lambda _, reply: len(reply) % 2)
    Path(training["out"], f"rank-{os.environ['RANK']}.json").write_text(json.dumps(facts))
    facts = {"held": [], "passes": dict.fromkeys(facts["passes"], 0)}
