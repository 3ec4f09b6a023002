"""`sparring.train_reward_model`."""

from pathlib import Path
from tempfile import TemporaryDirectory

from sparring.api.rows import TOO_LONG, keep, read, with_pairs
from sparring.config import RewardConfig
from sparring.data.split import group_key, split_rows
from sparring.progress import Progress
from sparring.records import Row
from sparring.results import Estimate
from sparring.runs.files import check_unused, publish_model


def train_reward_model(config: RewardConfig, *, progress: bool = True) -> Estimate | None:
    """Writes a Bradley–Terry reward model to `config.out`. Returns its accuracy, if any pairs were held out."""
    out = Path(config.out)
    check_unused(out)
    with Progress(progress) as display:
        rows, held_out = split_rows(
            with_pairs(read(config.data, display), display), config.held_out, config.max_held_out
        )
        out.parent.mkdir(parents=True, exist_ok=True)
        display.stage("Loading the model")
        # Importing torch takes seconds, which a mistake should not cost.
        from sparring.evaluation.intervals import rate
        from sparring.judges.bradley_terry import RewardTrainer
        from sparring.judges.reward import Inputs
        from sparring.pretrained import Checkpoint

        trainer = RewardTrainer(Checkpoint(config.model, config.revision, config.trust_remote_code), config)

        def encoded(row: Row) -> tuple[Row, list[Inputs]] | None:
            pair = trainer.reward_model.encode(row.prompt, [row.chosen or "", row.rejected or ""])
            return (row, pair) if pair else None

        training, checking = keep(rows, encoded, TOO_LONG, display), keep(held_out, encoded, TOO_LONG, display)
        with TemporaryDirectory(dir=out.parent) as scratch:
            trainer.fit([pair for _, pair in training], display)
            trainer.save(written := Path(scratch, "model"))
            publish_model(written, out)
        if not checking:
            return None
        display.stage("Scoring held-out pairs")
        return rate(trainer.agreement([pair for _, pair in checking]), [group_key(row) for row, _ in checking])
