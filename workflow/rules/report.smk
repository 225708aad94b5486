rule plots:
    """Write the report's plots as files, from the sweep as it stands. Starts no trial."""
    log:
        local(sweep.shared_log("plots")),
    params:
        snaketune=sweep.tag("plots"),
    run:
        sweep.plot()
