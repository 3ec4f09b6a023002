"""`sparring.evaluate`."""

from sparring import ranks
from sparring.config import EvalConfig
from sparring.judges import JudgeFunction
from sparring.progress import Progress
from sparring.results import Evaluation


def evaluate(config: EvalConfig, judge: JudgeFunction | None = None, *, progress: bool = True) -> list[Evaluation]:
    """Runs the suites on each target beside its base, and writes its results and its report.

    `judge(prompt, reply)` serves the suites that need a judge and have none: higher is better, and 0.5 or more passes.
    """
    with Progress(progress) as display, ranks.together():
        display.stage("Reading the suites")
        from sparring.api.examination import examine  # Importing torch takes seconds, which a mistake should not cost.

        return examine(config, judge, display)
