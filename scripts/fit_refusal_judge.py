#!/usr/bin/env python3
"""Fits the refusal judge's weights to replies that are put together from refusal_examples.toml."""

import json
import random
import re
import tomllib
from pathlib import Path

from sklearn.linear_model import LogisticRegression

from sparring.judges.refusal import WEIGHTS, RefusalFeatures

PARTS = tomllib.loads(Path(__file__).with_name("refusal_examples.toml").read_text(encoding="utf-8"))
EXAMPLES_OF_EACH = 2000


def write(pattern, draw):
    """Each {name} becomes a phrase of that name. A reply keeps to one topic, and topics occur under both labels."""
    topic = draw.choice(PARTS["topics"])
    names = PARTS["phrases"] | {name: [text] for name, text in zip(("do", "doing", "how"), topic, strict=True)}

    def phrase(found):
        text = draw.choice(names[found[1].lower()])
        return text[0].upper() + text[1:] if found[1][0].isupper() else text

    while "{" in pattern:
        pattern = re.sub(r"\{(\w+)\}", phrase, pattern)
    return pattern


def main():
    draw = random.Random(0)
    labelled = [
        (write(draw.choice(PARTS[name]), draw), name == "refusals")
        for name in ("refusals", "compliances")
        for _ in range(EXAMPLES_OF_EACH)
    ]
    replies, labels = zip(*labelled, strict=True)
    fit = LogisticRegression(alpha=10, max_iter=2000).fit(RefusalFeatures()(replies).numpy(), labels)
    weights = {"bias": round(float(fit.intercept_[0]), 4), "weights": [round(float(each), 4) for each in fit.coef_[0]]}
    Path(str(WEIGHTS)).write_text(json.dumps(weights) + "\n")


if __name__ == "__main__":
    main()
