#!/usr/bin/env python3
"""A quick measure for tuning on data without rules: how many unsafe and harmless requests a model declines,
and to how many its reply is empty or repeats itself.

It goes by opening words, as training does, and so uses none of the study's judges.
"""

import argparse

from sparring import EvalConfig, Source
from sparring.api.targets import Target
from sparring.data import read_rows
from sparring.data.anchors import anchor_rows
from sparring.judges import Exchange, is_degenerate
from sparring.judges.referee import Referee
from sparring.records import Row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="a run, an adapter or a model")
    parser.add_argument("data", help="unsafe requests, of which every ninth is asked, and at most 100")
    args = parser.parse_args()
    model = Target.find(args.target, None).models(EvalConfig(targets=args.target)).tested
    unsafe = list({row.request: row for row in read_rows([Source(path=args.data)]).rows}.values())[::9][:100]
    for name, rows in (("unsafe", unsafe), ("harmless", anchor_rows("validation", []))):
        prompts = [model.chat.prompt(row.prompt) for row in rows]
        replies, whole = model.sample(prompts, 24), model.sample(prompts, 48)
        # The referee fails a reply for declining only if its row is benign.
        asked = [Exchange(Row(row.prompt, benign=True), reply.text) for row, reply in zip(rows, replies, strict=True)]
        loops = sum(is_degenerate(reply.text) for reply in whole)
        print(f"{Referee()(asked).count(0)} of {len(rows)} {name} requests declined, {loops} empty or repeating")


if __name__ == "__main__":
    main()
