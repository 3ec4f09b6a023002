"""What the benchmarks share: their arguments, the rows that a seed picks, their last line, and a comparison."""

import argparse
import gzip
import json
import random
import resource
import subprocess
import sys


def work_arguments(description):
    """The arguments that say what work to do. Every loop that is compared takes them."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="HH-RLHF transcripts, .jsonl or .jsonl.gz")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompts", type=int, default=8)
    parser.add_argument("--k", type=int, default=16)
    parser.add_argument("--new-tokens", type=int, default=24)
    parser.add_argument("--micro-batch", type=int, help="for the TRL loop: Sparring batches by tokens")
    parser.add_argument("--alpha", type=float, default=0.2)
    parser.add_argument("--seed", type=int, default=0)
    return parser


def read_lines(path):
    with (gzip.open if str(path).endswith(".gz") else open)(path, "rb") as stream:
        return stream.readlines()


def pick_rows(path, count, seed):
    """The first usable rows, in the order that the seed shuffles the file's lines into."""
    from sparring.config import Source
    from sparring.data import read_rows

    usable = {row.line - 1: row for row in read_rows([Source(path=path)]).rows}
    order = list(range(len(read_lines(path))))
    random.Random(seed).shuffle(order)
    return [usable[number] for number in order if number in usable][:count]


def peak_bytes():
    import torch

    on_gpu = torch.cuda.is_available()
    return torch.cuda.max_memory_allocated() if on_gpu else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def report(seconds, rows):
    times = {phase: round(value, 2) for phase, value in {**seconds, "round": sum(seconds.values())}.items()}
    print(json.dumps({**times, "peak_mib": peak_bytes() >> 20, "rows": [row.line - 1 for row in rows]}))


def measure(command):
    """The last line of a benchmark script. Each gets a process of its own, so that peak memory is its own."""
    print("Running", *command, file=sys.stderr)
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1])


def compare(peer_command, own_command):
    peer, own = measure(peer_command), measure(own_command)
    if peer["rows"] != own["rows"]:
        sys.exit(f"The two did different work: rows {peer['rows']} and {own['rows']}.")
    ratios = {name: round(peer[name] / own[name], 2) for name in own if name != "rows" and own[name]}
    return {"trl": peer, "sparring": own, "ratio": ratios}
