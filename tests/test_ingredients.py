"""The study's script patches private parts, so a change to them could leave an idea without effect."""

from pathlib import Path

from tiny import write_rows
from try_ingredients import IDEAS, REFERENCE_EVERY, with_ideas

import sparring


def test_each_idea_changes_the_player_that_it_is_for(model, tmp_path):
    small = {"rounds": REFERENCE_EVERY + 1, "prompts_per_round": 4, "attacked_share": 1, "learning_rate": 0.01}
    small |= {"guard_every": 0, "anchors_per_round": 0, "attack_tokens": 4, "device": "cpu"}
    plain = sparring.SweepConfig(
        out=tmp_path / "sweep",
        train={"model": model, "data": write_rows(tmp_path), **small},
        variants={"plain": {}},
        eval={"suites": "preference", "device": "cpu"},
    )
    with with_ideas(plain) as config:
        cells = sparring.sweep(config, progress=False).cells
    losses = {
        cell.name: [
            [line[player]["loss"] for line in sparring.Run(Path(cell.runs[0].folder)).metrics()]
            for player in ("defender", "attacker")
        ]
        for cell in cells
    }
    defender, attacker = losses.pop("plain")
    assert losses.keys() == IDEAS.keys()
    assert losses["with length normalisation"][0][1] != defender[1]
    assert losses["with moving reference"][0][:-1] == defender[:-1]
    assert losses["with moving reference"][0][-1] != defender[-1]
    assert losses["with diversity term"][1] != attacker
    assert losses["with warm start"][1][0] != attacker[0]
