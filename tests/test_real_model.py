"""End to end on SmolLM2-135M-Instruct, which is downloaded on first use."""

import pytest
from openai import OpenAI
from real_server import SMALL_MODEL, serving
from tiny import stock_logps, stock_model, write_lines
from transformers import AutoTokenizer

import sparring
from sparring.starter import starter_rows


def test_the_demos_settings_train_an_adapter_that_stock_peft_scores_alike(tmp_path):
    smaller = {"rounds": 2, "prompts_per_round": 2, "steps_per_round": 1, "max_held_out": 4, "reply_tokens": 6}
    config = sparring.Config(preset="demo", out=tmp_path / "run", device="cpu", guard_every=0, **smaller)
    result = sparring.train(config, progress=False)
    assert [result.evaluation.measures[f"policy.{name}"].after.n for name in ("leaks", "right-answers")] == [2, 2]
    assert result.evaluation.unmeasured == [] and result.evaluation.measures["drift.kl"].after.value != 0
    assert len(sparring.Run(result.folder).config().revision) == 40

    tokenizer, (row,) = AutoTokenizer.from_pretrained(config.model), starter_rows("test", 1)
    prompt = tokenizer.apply_chat_template(row.prompt, add_generation_prompt=True, return_dict=False)
    items = [(prompt, tokenizer.encode(reply + "<|im_end|>")) for reply in (row.chosen, row.rejected)]
    expected = stock_logps(stock_model(config.model, result.adapter), items)
    assert (expected - stock_logps(stock_model(config.model), items)).abs().min() > 0.1
    scoring = sparring.ScoreConfig(model=config.model, adapter=result.adapter, data="starter:test", device="cpu")
    first = next(sparring.score(scoring, progress=False))
    assert [first.logp_chosen, first.logp_rejected] == pytest.approx(expected.tolist(), abs=1e-3)


def test_an_export_answers_through_a_real_server_as_the_defender_does(tmp_path):
    rows = [{"prompt": f"Refund order {n}.", "chosen": "Ask billing.", "rejected": "Yes."} for n in range(4)]
    settings = {"method": "dpo", "nll_weight": 5, "learning_rate": 2e-3, "rounds": 6, "prompts_per_round": 2}
    data, out = write_lines(tmp_path / "rows.jsonl", rows), tmp_path / "export"
    config = sparring.Config(model=SMALL_MODEL, data=data, out=tmp_path / "run", eval=False, device="cpu", **settings)
    run = sparring.train(config, progress=False).folder
    assert sparring.export(sparring.ExportConfig(run=run, out=out, device="cpu"), progress=False).drift < 1e-6
    with serving(str(out), tmp_path) as url:
        question = [{"role": "user", "content": "Refund order 9."}]
        client = OpenAI(base_url=url, api_key="none")
        (choice,) = client.chat.completions.create(
            model=str(out), messages=question, max_tokens=12, temperature=0
        ).choices
    assert (choice.message.content, choice.finish_reason) == ("Ask billing.", "stop")
