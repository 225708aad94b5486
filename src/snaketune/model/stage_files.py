"""What the stages named train and flows have beyond any other. The runner reads this too."""

TRAINING, FAN_OUT = "train", "flows"
CLASSIC = (TRAINING, FAN_OUT, "metric")
"""A config with no other stages runs them in this order."""
PROGRESS = "progress.jsonl"
RESULTS_FILES = ("results.pkl", "results.json")


def flag_of(stage: str) -> str | None:
    """The empty file that marks the stage as finished."""
    return "training_done" if stage == TRAINING else None


def submit_record_of(stage: str) -> str | None:
    """The file that says what a fan-out ran, unless a script wrote one of that name."""
    return "run_flow.cmd" if stage == FAN_OUT else None
