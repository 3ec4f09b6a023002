"""`sparring.score`: log-probabilities of rows' replies, through the path that training uses."""

from collections.abc import Iterator
from dataclasses import dataclass

from sparring.api.rows import TOO_LONG, keep, read, with_pairs
from sparring.config import ScoreConfig
from sparring.progress import Progress


@dataclass(frozen=True)
class RowScore:
    source: str
    line: int
    logp_chosen: float
    logp_rejected: float


def score(config: ScoreConfig, *, progress: bool = True) -> Iterator[RowScore]:
    """Yields the scores of the usable rows, in the order of the data."""
    with Progress(progress) as display:
        rows = with_pairs(read(config.data, display), display)
        display.stage("Loading the model")
        # Importing torch takes seconds, which a mistake should not cost.
        from sparring.engine import Engine, Pair, pair_logps
        from sparring.lora import REFERENCE
        from sparring.pretrained import Checkpoint

        source = Checkpoint(config.model, config.revision, config.trust_remote_code)
        rows = keep(rows, source.chat(config.max_tokens).fit, TOO_LONG, display)
        engine = Engine.load(source, config, config.adapter)
        for part in display.in_steps(rows, "Scoring"):
            logp_N2 = pair_logps(engine, REFERENCE, [Pair.of(engine.chat, row) for row in part])
            for row, logps in zip(part, logp_N2.tolist(), strict=True):
                yield RowScore(row.source, row.line, *logps)
