rule metric:
    """Fold the flows' results into the trial's metrics."""
    input:
        flows=sweep.before("metric"),
    output:
        touch(sweep.marker("metric")),
    log:
        sweep.log("metric"),
    priority: 3
    threads: sweep.threads("metric")
    resources:
        **sweep.resources("metric"),
    run:
        sweep.run_here("metric", wildcards, threads, log)
