rule metric:
    """Wait while the engine turns each trial's flow results into its metrics."""
    input:
        flows=sweep.before("metric"),
    output:
        touch(local(sweep.marker("metric"))),
    log:
        local(sweep.log("metric")),
    wildcard_constraints:
        run=sweep.runs,
    threads: sweep.threads("metric")
    resources:
        **sweep.resources("metric"),
    params:
        snaketune=sweep.tag("metric"),
    run:
        sweep.wait_for_stage("metric", wildcards, threads, log)
