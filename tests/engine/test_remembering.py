"""Remembered prompts save work and change no result."""

import random

import pytest
import torch
from tiny import FAMILIES, load_engine, random_items, save_model

from sparring.engine import Continuation
from sparring.engine.tree import Tree
from sparring.lora import REFERENCE

PROMPT = tuple(range(10, 50))


def embedded_counts(engine):
    counts = []
    engine.model.get_input_embeddings().register_forward_hook(lambda _, ids, out: counts.append(ids[0].numel()))
    return counts


@pytest.mark.parametrize("seed", range(20))
def test_a_tree_adds_to_its_stem_only_what_is_new_or_last(seed):
    draw = random.Random(seed)
    known, sequences = ([tuple(draw.choices(range(3), k=draw.randint(1, 7))) for _ in range(n)] for n in (9, 25))
    stem = Tree(known)
    tree = Tree(sequences, stem)
    held = list(zip(stem.positions + tree.positions, stem.tokens + tree.tokens, strict=True))
    assert [[held[at] for at in path] for path in tree.paths] == [list(enumerate(each)) for each in sequences]
    old, new = ({each[:n] for each in some for n in range(1, len(each) + 1)} for some in (known, sequences))
    assert len(tree.tokens) == len(new - old | set(sequences))


@pytest.mark.parametrize("family", FAMILIES)
def test_scores_stay_the_same_under_every_adapter(family, family_model):
    engine, items = load_engine(family_model(family)), random_items(0)
    expected = {adapter: engine.logps(adapter, items) for adapter in ("defender", REFERENCE)}
    # Some items share nothing with these, some a part of their prompt, and one its reply too.
    with engine.remembering("defender", [items[0].prompt, items[7].prompt + items[7].reply]):
        for adapter, logps in expected.items():
            torch.testing.assert_close(engine.logps(adapter, items), logps, atol=1e-3, rtol=0)


def test_only_new_tokens_are_computed_and_only_meanwhile(model):
    engine, item = load_engine(model), Continuation((*PROMPT, 7, 8), (9, 9))
    counts = embedded_counts(engine)
    with engine.remembering(REFERENCE, [PROMPT]):
        engine.logps(REFERENCE, [item])
        engine.token_slopes(REFERENCE, item, slice(40, 42))
    engine.logps(REFERENCE, [item])
    assert counts == [40, 3, 3, 43]


def test_no_more_is_remembered_than_fills_a_batch(model):
    engine = load_engine(model, token_budget=100)
    counts = embedded_counts(engine)
    with engine.remembering(REFERENCE, [(first, *PROMPT) for first in range(5, 15)]):
        assert counts == [82]


@pytest.mark.parametrize("settings", [{}, {"activation_checkpointing": True}, {"token_budget": 70}])
@pytest.mark.parametrize("places", [slice(41, 44), slice(38, 42)])
def test_token_slopes_stay_the_same(model, settings, places):
    engine, item = load_engine(model, **settings), Continuation((*PROMPT, 5, 6, 7, 8, 9), (60, 61))
    expected = engine.token_slopes("defender", item, places)
    with engine.remembering("defender", [PROMPT]):
        torch.testing.assert_close(engine.token_slopes("defender", item, places), expected, atol=1e-4, rtol=1e-3)


def test_keys_that_depend_on_the_length_are_not_remembered(tmp_path):
    rope = {"rope_type": "dynamic", "factor": 8.0, "rope_theta": 100.0}
    model = save_model(tmp_path, rope_parameters=rope, max_position_embeddings=42)
    engine, items = load_engine(model, max_tokens=42), [Continuation(PROMPT * 2, (60, 61))]
    expected = engine.logps(REFERENCE, items)
    with engine.remembering(REFERENCE, [PROMPT]):
        torch.testing.assert_close(engine.logps(REFERENCE, items), expected)
