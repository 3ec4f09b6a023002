#!/usr/bin/env python3
"""Prints the sizing table of docs/scale.md. Given settings, it trains and prints the peak beside the estimate."""

import argparse
import json
import tempfile

import torch
from harness import peak_bytes
from shapes import SHAPES
from transformers import AutoConfig

import sparring
from sparring.engine.sizing import expected_memory
from sparring.pretrained import Hardware

WAYS = {
    "LoRA": (1, {}),
    "4 bits": (1, {"load_in_4bit": True}),
    "8 shards": (8, {"shard": True}),
    "full": (1, {"full_finetune": True}),
}
LONGEST_PAIR = 1024


def table():
    gpu = Hardware(torch.device("cuda"), torch.bfloat16)
    for name, shape in SHAPES.items():
        line = {}
        for way, (processes, settings) in WAYS.items():
            config = sparring.Config(model=name, data="unused", out="unused", **settings)
            parts = expected_memory(AutoConfig.for_model(**shape), config, gpu, processes, LONGEST_PAIR)
            line[way] = round(sum(parts.values()) / 2**30)
        print(json.dumps({"shape": name, "gib": line}))


def check(file):
    with tempfile.TemporaryDirectory() as out:
        config = sparring.Config.load(file, out=out, eval=False)
        sparring.train(config)
        peak, expected = peak_bytes(), sum(sparring.dry_run(config).memory.values())
    print(json.dumps({"expected_mib": int(expected) >> 20, "peak_mib": peak >> 20}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="?", metavar="CONFIG.toml")
    check(file) if (file := parser.parse_args().settings) else table()
