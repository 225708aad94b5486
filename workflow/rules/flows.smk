rule flows:
    """Run each of the trial's flows that has no result yet."""
    input:
        training=sweep.before("flows"),
    output:
        touch(sweep.marker("flows")),
    log:
        sweep.log("flows"),
    priority: 2
    threads: sweep.threads("flows")
    resources:
        **sweep.resources("flows"),
    run:
        sweep.run_here("flows", wildcards, threads, log)
