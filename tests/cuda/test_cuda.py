"""What only a GPU can show. `make gpu` runs these."""

import json

import pytest
import torch
from tiny import FAMILIES, FAST_FAMILIES, evaluate, load_engine, random_items, save_model, write_rows

import sparring
from sparring.engine import Request, Sampling
from sparring.engine.attention import LayerRules, TreeAttention
from sparring.engine.tree import Tree

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
SAMPLING = Sampling(40, frozenset(range(5, 20)), temperature=0.8, min_tokens=2)
REQUESTS = [Request(item.prompt, range(at, at + 3)) for at, item in enumerate(random_items(2, rewrites=1)[::2])]


def gradient(engine, items):
    engine.backward("defender", [[item] for item in items], lambda _, logps: logps.sum())
    return torch.cat([weight.grad.flatten() for weight in engine.adapters.weights("defender").values()]).cpu()


def twins(model, **settings):
    cpu, gpu = load_engine(model), load_engine(model, device="cuda", **settings)
    for name, weight in cpu.adapters.weights("defender").items():
        gpu.adapters.weights("defender")[name].data.copy_(weight)
    assert gpu.why_plain == cpu.why_plain
    return cpu, gpu


@pytest.mark.parametrize("family", FAMILIES)
def test_fp32_scores_gradients_and_samples_equal_the_cpus(family, family_model):
    (cpu, gpu), items = twins(family_model(family), dtype="float32"), random_items(0)
    torch.testing.assert_close(gpu.logps("defender", items), cpu.logps("defender", items), atol=1e-3, rtol=0)
    expected = gradient(cpu, items)
    assert (gradient(gpu, items) - expected).norm() < 1e-3 * expected.norm()
    assert gpu.sample("defender", REQUESTS, SAMPLING) == cpu.sample("defender", REQUESTS, SAMPLING)


@pytest.mark.parametrize("family", FAST_FAMILIES)
def test_bf16_is_the_default_and_stays_close(family, family_model):
    (cpu, gpu), items = twins(family_model(family)), random_items(0)
    assert gpu.model.dtype == torch.bfloat16
    assert (gpu.logps("defender", items) - cpu.logps("defender", items)).abs().mean() < 0.1
    assert torch.cosine_similarity(gradient(gpu, items), gradient(cpu, items), dim=0) > 0.95
    assert all(sample for samples in gpu.sample("defender", REQUESTS, SAMPLING) for sample in samples)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_remembered_prompts_change_no_score(model, dtype):
    engine, items = load_engine(model, device="cuda", dtype=dtype), random_items(0)
    expected = engine.logps("defender", items)
    with engine.remembering("defender", [item.prompt for item in items[::6]]):
        assert (engine.logps("defender", items) - expected).abs().mean() < (1e-3 if dtype == "float32" else 0.1)


@pytest.mark.parametrize("window", [None, 1, 5])
def test_variable_length_attention_equals_attention_by_branch(window):
    tree = Tree([item.inputs for item in random_items(4)])
    torch.manual_seed(0)
    states = [torch.randn(len(tree.tokens), heads, 64, device="cuda").bfloat16() for heads in (8, 2, 2, 8)]

    def attend(dtype):
        *inputs, slope = (tensor.to(dtype, copy=True).requires_grad_() for tensor in states)
        out = TreeAttention(tree, torch.device("cuda"))(*inputs, LayerRules(0.125, window, None))
        return [tensor.float() for tensor in (out, *torch.autograd.grad(out, inputs, slope))]

    for fast, plain in zip(attend(torch.bfloat16), attend(torch.float32), strict=True):
        assert (fast - plain).norm() <= 0.02 * plain.norm() + 1e-3


def test_scoring_and_its_gradient_never_wait_for_the_gpu(model):
    engine = load_engine(model, device="cuda")
    engine.adapters.activate("defender")
    torch.cuda.set_sync_debug_mode("error")
    try:
        logps = engine.path.logps(random_items(0), 64)
        logps.sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert logps.isfinite().all()


def test_running_out_of_memory_halves_the_budget_and_changes_no_score(tmp_path):
    wide = save_model(tmp_path, intermediate_size=16384, initializer_range=0.02)
    engine, items = load_engine(wide, device="cuda", dtype="float32"), random_items(0, rows=200)
    expected, budget = engine.logps("defender", items), engine.token_budget
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 300e6
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties(0).total_memory)
    try:
        logps = engine.logps("defender", items)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert engine.token_budget < budget
    torch.testing.assert_close(logps, expected, atol=1e-3, rtol=0)


def test_a_run_trains_and_resumes(model, tmp_path):
    settings = {"model": model, "data": write_rows(tmp_path), "out": tmp_path / "run", "k": 4, "attack_tokens": 8}
    for rounds in (2, 4):
        result = sparring.train(
            sparring.Config(**settings, method="apl", rounds=rounds, learning_rate=1e-2), progress=False
        )
    lines = [json.loads(line) for line in (result.folder / "metrics.jsonl").read_text().splitlines()]
    assert [line["round"] for line in lines] == [1, 2, 3, 4]
    assert lines[-1]["defender"]["margin"] > 0
    assert result.evaluation.measures["preference.reward-accuracy"].after.value == 1


def test_every_attack_runs(run, tmp_path):
    small = {"search": {"steps": 1}, "gcg": {"steps": 2, "width": 16}, "fresh": {"rounds": 2}, "device": "cuda"}
    attacks = ["zero-shot", "few-shot", "gcg", "fresh"]
    found = evaluate(run, "attack", lambda *_: 1, attacks=attacks, **small).suites["attack"]
    assert len({example.group for example in found.examples if example.after.request}) == len(attacks)
