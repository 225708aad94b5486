from support.one_trial import run_trial  # noqa: F401
