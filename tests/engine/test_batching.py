"""How work is batched changes no result."""

import random

import pytest
import torch
from tiny import load_engine, make_tokenizer, random_items, random_tokens, save_model, stock_logps, stock_model

from sparring.engine import Continuation, Request, Sampling
from sparring.engine.linear import frozen_linear
from sparring.engine.plain import PlainPath
from sparring.engine.tree import Tree, pack, tree_size
from sparring.errors import SparringError
from sparring.lora import REFERENCE


def gradient(engine, items):
    groups = list(zip(items[::2], items[1::2], strict=True))
    engine.backward("defender", groups, lambda _, logps: logps.diff().tanh().sum())
    return torch.cat([weight.grad.flatten() for weight in engine.adapters.weights("defender").values()])


@pytest.mark.parametrize("seed", range(20))
def test_a_tree_holds_each_prefix_once_and_packing_keeps_to_the_budget(seed):
    draw = random.Random(seed)
    sequences = [tuple(draw.choices(range(3), k=draw.randint(1, 7))) for _ in range(25)]
    tree = Tree(sequences)
    assert len(tree.tokens) == tree_size(sequences) == len({s[:n] for s in sequences for n in range(1, len(s) + 1)})
    for sequence, path in zip(sequences, tree.paths, strict=True):
        assert [(tree.positions[at], tree.tokens[at]) for at in path] == list(enumerate(sequence))

    groups = [sequences[at : at + 2] for at in range(0, 25, 2)]
    batches = list(pack(groups, 16))
    assert sorted(index for batch in batches for index in batch) == list(range(len(groups)))
    assert all(tree_size([s for index in batch for s in groups[index]]) <= 16 for batch in batches)


@pytest.mark.parametrize("seed", range(5))
def test_a_row_scores_the_same_alone_batched_or_packed(model, seed):
    engine, items = load_engine(model), random_items(seed)
    alone = torch.cat([engine.logps("defender", [item]) for item in items])
    for engine.token_budget in (1, 30, 4096):
        torch.testing.assert_close(engine.logps("defender", items), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["llama", "gemma2", "mixtral", "mamba"])
def test_the_gradient_is_the_same_split_unevenly_or_recomputed(family, family_model):
    engine, items = load_engine(family_model(family)), random_items(0)
    whole = gradient(engine, items)
    for engine.token_budget in (8, 400):
        assert (gradient(engine, items) - whole).norm() < 1e-4 * whole.norm()


@pytest.mark.parametrize("family", ["llama", "bloom"])
def test_a_rows_samples_do_not_depend_on_its_batch(family, family_model):
    engine, draw = load_engine(family_model(family)), random.Random(0)
    requests = [Request(random_tokens(draw, 1, 20), range(5 * at, 5 * at + 5)) for at in range(4)]
    sampling = Sampling(10, frozenset(range(5, 30)))
    alone = [engine.sample("attacker", [request], sampling)[0] for request in requests]
    assert all(len(set(samples)) > 1 for samples in alone)
    for engine.token_budget in (16, 4096):
        assert engine.sample("attacker", requests[::-1], sampling) == alone[::-1]


@pytest.mark.parametrize("pad", [None, "</s>"])
def test_the_pad_token_changes_no_score(pad, tmp_path):
    model = save_model(tmp_path, tokenizer=make_tokenizer(pad_token=pad), pad_token_id=pad and 2)
    items = [Continuation((1, 2, 0, 9), (2, 0, 2)), Continuation((1, 2), (2,))]
    torch.testing.assert_close(load_engine(model).logps(REFERENCE, items), stock_logps(stock_model(model), items))


def test_a_bf16_models_scores_are_summed_in_fp32(model):
    items = [Continuation((1, 7), random_tokens(random.Random(seed), 400, 400)) for seed in range(4)]
    logps = load_engine(model, dtype="bfloat16").logps(REFERENCE, items)
    # At this size bf16's values lie 16 apart.
    torch.testing.assert_close(logps, stock_logps(stock_model(model), items), atol=1.5, rtol=0)


def test_running_out_of_memory_halves_the_budget_and_gives_the_same_gradient(model, monkeypatch):
    engine, items = load_engine(model, token_budget=1024), random_items(0, rows=8)
    expected, logps, calls = gradient(engine, items), engine.path.logps, []

    def failing_after_one_batch(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise torch.OutOfMemoryError
        return logps(*arguments)

    monkeypatch.setattr(engine.path, "logps", failing_after_one_batch)
    assert (gradient(engine, items) - expected).norm() < 1e-4 * expected.norm()
    assert engine.token_budget == 512


def test_a_row_that_never_fits_gives_a_message(model, monkeypatch):
    def failing(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr((engine := load_engine(model)).path, "logps", failing)
    with pytest.raises(SparringError, match="Out of memory on a single row"):
        engine.logps(REFERENCE, random_items(0))


@pytest.mark.parametrize("shape", [(0, 8), (1, 8), (2, 5, 8)])
def test_frozen_linear_equals_torchs(shape):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(shape, requires_grad=True), torch.randn(3, 8), torch.randn(3)
    fast, plain = (product(x, weight, bias) for product in (frozen_linear, torch.nn.functional.linear))
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), x) for out in (fast, plain)))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_either_matrix_library_gives_the_same_scores_and_gradients(model, monkeypatch):
    def outcome(onednn):
        monkeypatch.setattr("sparring.engine.linear._PREFERS_ONEDNN", onednn)
        engine = load_engine(model)
        logps = engine.backward("defender", [[item] for item in random_items(0)], lambda _, logps: logps.sum())
        return [logps, *(weight.grad for weight in engine.adapters.weights("defender").values())]

    torch.testing.assert_close(outcome(True), outcome(False), atol=1e-3, rtol=1e-3)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("family", ["llama", "qwen2", "gpt2", "gemma2"])
def test_long_samples_from_packed_weights_and_a_shrinking_cache_equal_the_plain_paths(
    family, family_model, monkeypatch
):
    packs, pack_weight = [], torch.ops.mkldnn._reorder_linear_weight
    monkeypatch.setattr(
        torch.ops.mkldnn, "_reorder_linear_weight", lambda *given: packs.append(1) or pack_weight(*given)
    )
    engine, draw = load_engine(family_model(family)), random.Random(1)
    requests = [Request(random_tokens(draw, 1, 20), [at, 100 + at]) for at in range(8)]
    sampling = Sampling(64, frozenset(range(5, 15)))
    fast = [engine.sample(adapter, requests, sampling) for adapter in ("attacker", REFERENCE)]
    assert packs and len({max(map(len, samples)) for samples in fast[0]}) > 4
    plain = load_engine(family_model(family))
    plain.model.config._attn_implementation, plain.path = "eager", PlainPath(plain.model)
    assert fast == [plain.sample(adapter, requests, sampling) for adapter in ("attacker", REFERENCE)]
    torch.testing.assert_close(
        *(each.logps("defender", random_items(0)) for each in (engine, plain)), atol=1e-3, rtol=0
    )
