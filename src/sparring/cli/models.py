"""The commands that load a model. An option has the name of its setting, and overrides the settings file."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import sparring
from sparring.cli.data import ColumnOption, DataOption, SplitOption, SubsetOption, sources
from sparring.cli.results import print_plan, print_run, print_sweep, say
from sparring.errors import SparringError

File = Annotated[Path | None, typer.Argument(metavar="[CONFIG.toml]", help="A file of settings.", show_default=False)]
Model = Annotated[str | None, Option(help="A model folder, or a name on the Hugging Face Hub.")]
Adapter = Annotated[str | None, Option(help="A LoRA adapter that belongs to the model.")]
Out = Annotated[str | None, Option(metavar="DIR", help="The folder to write.")]
Seed = Annotated[int | None, Option(help="Decides every random choice.")]
AttackerModel = Annotated[str | None, Option(help="Another model to attack with.")]
Judge = Annotated[
    str | None,
    Option(
        metavar="KIND[:MODEL]",
        help="rules, refusal, reward:M, classifier:M[#LABEL], guard:M, harmbench:M, chat:M or endpoint:M[@URL].",
    ),
]
Trust = Annotated[bool | None, Option("--trust-remote-code", help="Run code that comes with a model.")]
Shard = Annotated[bool | None, Option("--shard", help="Under torchrun, spread the weights over the processes.")]
In4Bits = Annotated[bool | None, Option("--load-in-4bit", help="Hold the frozen weights in 4 bits.")]
LearningRate = Annotated[float | None, Option(help="AdamW's learning rate.")]


def _settings(options: dict[str, Any]) -> dict[str, Any]:
    data = sources(*(options[name] for name in ("data", "subset", "split", "column")))
    others = {name: value for name, value in options.items() if name not in ("file", "subset", "split", "column")}
    return {**others, "data": data or None}


def demo(out: Annotated[str, Option(metavar="DIR", help="The run folder.")] = "runs/demo") -> None:
    """Teach a small model to keep a secret, and show the result."""
    print_run(sparring.train(sparring.Config.load(preset="demo", out=out)))


def sweep(
    file: Annotated[Path, typer.Argument(metavar="SWEEP.toml", help="The settings, the grid and the seeds.")],
    out: Out = None,
) -> None:
    """Train and evaluate a grid of settings and seeds. The same command again resumes."""
    print_sweep(sparring.sweep(sparring.SweepConfig.load(file, out=out)))


def train(
    file: File = None,
    model: Model = None,
    data: DataOption = None,
    out: Out = None,
    preset: Annotated[str | None, Option(help="demo, anchored-dpo or paper.")] = None,
    method: Annotated[str | None, Option(help="balanced, apl, apl-fixed, apl-rm or dpo.")] = None,
    pairs: Annotated[str | None, Option(help="The defender learns from: dataset or generated.")] = None,
    rounds: Annotated[int | None, Option(help="Raise it to carry on a finished run.")] = None,
    prompts_per_round: Annotated[int | None, Option(help="Rows attacked in a round.")] = None,
    steps_per_round: Annotated[int | None, Option(help="Optimizer steps of each player in a round.")] = None,
    k: Annotated[int | None, Option(help="Rewrites of each prompt.")] = None,
    alpha: Annotated[float | None, Option(help="The reference model's weight in a rewrite's score.")] = None,
    beta_attacker: Annotated[float | None, Option(help="The attacker's DPO beta.")] = None,
    beta_defender: Annotated[float | None, Option(help="The defender's DPO beta.")] = None,
    nll_weight: Annotated[float | None, Option(help="The weight of an NLL term on the chosen reply.")] = None,
    refusal_budget: Annotated[float | None, Option(help="Points more benign refusals than the base.")] = None,
    learning_rate: LearningRate = None,
    attacker_model: AttackerModel = None,
    attacker_style: Annotated[str | None, Option(help="rewrite or extend.")] = None,
    judge: Judge = None,
    reward_model: Annotated[str | None, Option(metavar="M", help="Short for --judge reward:M.")] = None,
    adapter: Adapter = None,
    seed: Seed = None,
    eval: Annotated[bool | None, Option("--eval/--no-eval", help="End with a quick evaluation.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show what would be read, scored and needed.")] = False,
    full_finetune: Annotated[bool | None, Option("--full-finetune", help="Train every weight.")] = None,
    load_in_4bit: In4Bits = None,
    shard: Shard = None,
    activation_checkpointing: Annotated[
        bool | None, Option("--activation-checkpointing", help="Run every layer twice, to save memory.")
    ] = None,
    tracker: Annotated[list[str] | None, Option(help="Also send metrics to tensorboard or wandb.")] = None,
    trust_remote_code: Trust = None,
    subset: SubsetOption = None,
    split: SplitOption = None,
    column: ColumnOption = None,
) -> None:
    """Harden a model. The same command again resumes."""
    settings = _settings(locals())
    if settings.pop("reward_model"):
        if judge:
            raise SparringError("Give --judge or --reward-model, not both.")
        settings["judge"] = {"kind": "reward", "model": reward_model}
    del settings["dry_run"], settings["tracker"]
    config = sparring.Config.load(file, **settings, trackers=tracker or None)
    if dry_run:
        print_plan(sparring.dry_run(config))
    else:
        print_run(sparring.train(config))


def export(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A finished run.")],
    out: Annotated[str, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    adapter: Annotated[bool, Option("--adapter", help="Write the adapter alone, not merged weights.")] = False,
    dtype: Annotated[str | None, Option(help="float32 or bfloat16. Default: the run's.")] = None,
    device: Annotated[str | None, Option(help="cpu, for a model that does not fit the GPU.")] = None,
    base: Annotated[str | None, Option(help="Where the run's model is, if it has moved.")] = None,
    trust_remote_code: Trust = None,
) -> None:
    """Write the defender with its tokenizer and a model card, ready to serve."""
    config = sparring.ExportConfig.load(**locals())
    exported = sparring.export(config)
    say(f"{exported.summary}\nExport: {exported.folder}")


def score(
    file: File = None,
    model: Model = None,
    adapter: Adapter = None,
    data: DataOption = None,
    subset: SubsetOption = None,
    split: SplitOption = None,
    column: ColumnOption = None,
) -> None:
    """Print the log-probabilities of each row's two replies."""
    for row in sparring.score(sparring.ScoreConfig.load(file, **_settings(locals()))):
        typer.echo(json.dumps(asdict(row)))


def reward_model(
    file: File = None,
    model: Model = None,
    data: DataOption = None,
    out: Out = None,
    epochs: Annotated[int | None, Option(help="Passes over the data.")] = None,
    learning_rate: LearningRate = None,
    seed: Seed = None,
    subset: SubsetOption = None,
    split: SplitOption = None,
    column: ColumnOption = None,
) -> None:
    """Train a Bradley-Terry reward model on preference rows."""
    accuracy = sparring.train_reward_model(sparring.RewardConfig.load(file, **_settings(locals())))
    from sparring.results import RATE

    if accuracy:
        typer.echo(f"Held-out accuracy: {RATE.describe(accuracy)} on {accuracy.n} pairs, with its 95% interval")
    else:
        typer.echo("No pairs were held out, so there is no accuracy to report.")
