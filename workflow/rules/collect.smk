rule collect:
    """Write the table of all trials, and the best one."""
    input:
        trials=sweep.open_trials,
    output:
        table=f"{sweep.results_dir}/trials.csv",
    log:
        sweep.shared_log("collect"),
    localrule: True
    run:
        sweep.collect()
