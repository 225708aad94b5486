rule plots:
    """Write the report's plots as files, from the sweep as it stands. Starts no trial."""
    log:
        sweep.shared_log("plots"),
    localrule: True
    run:
        sweep.plot()
