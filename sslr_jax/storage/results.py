"""The schema of `results.json`: each field here is a stored key. Scores are fractions from 0 to 1."""

from typing import NotRequired, TypedDict


class Scores(TypedDict):
    """The scores on one split, and its number of clips."""

    top1: float
    top5: float
    macro_f1: float
    clips: int


class SplitScores(TypedDict):
    """The scores on each held-out split; None for one with no clips."""

    val: Scores | None
    test: Scores | None


class BestEpochs(TypedDict):
    """The best validation scores of a cycle, and the epoch (from 1) at which each was first reached."""

    top1: float
    top1_epoch: int
    macro_f1: float
    macro_f1_epoch: int
    loss: float | None
    loss_epoch: int
    epochs: int


class CycleReport(SplitScores):
    """The scores after one cycle. Cycle 0 is the supervised one."""

    cycle: int
    steps: int
    adopted: int  # the number of pseudo-labels
    trust: float  # `PseudoLabelState.averaging_weight`
    precision: float | None  # of the pseudo-labels whose true label was hidden
    best_epochs: NotRequired[BestEpochs]
    answers: NotRequired[list[int]]  # the class of each held-out clip; a finished run has them in `answers.csv`


class Calibration(TypedDict):
    """The softmax temperature, and the expected calibration error without and with it."""

    temperature: float
    error_before: float
    error_after: float


class TaughtRule(TypedDict):
    """The part of an `UnknownRule` for classes that were taught and not trained."""

    first: int  # the first class that was only taught
    typical: float  # the logit margin of a clip that such a class predicts correctly


class UnknownRule(TypedDict):
    """A sign is unknown if its logit margin is below `threshold` times that of a typical training clip."""

    typical_lead: float
    threshold: float
    taught: NotRequired[TaughtRule]


class Results(SplitScores):
    """The whole file. `val` and `test` are the final model's."""

    supervised: SplitScores
    cycles: list[CycleReport]
    labeled_clips: int
    unlabeled_clips: int
    steps: int
    seconds: float
    best_epochs: BestEpochs | None
    calibration: Calibration | None
    unknown: UnknownRule | None
    notes: list[str]


def get_scored_splits(scores: SplitScores) -> dict[str, Scores]:
    """Returns the `scores` of the splits that have clips, validation first."""
    return {split: values for split, values in (("val", scores["val"]), ("test", scores["test"])) if values}
