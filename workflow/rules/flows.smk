rule flows:
    """Wait while the engine runs each trial's flows that have no result yet."""
    input:
        training=sweep.before("flows"),
    output:
        touch(local(sweep.marker("flows"))),
    log:
        local(sweep.log("flows")),
    wildcard_constraints:
        run=sweep.runs,
    threads: sweep.threads("flows")
    resources:
        **sweep.resources("flows"),
    params:
        snaketune=sweep.tag("flows"),
    run:
        sweep.wait_for_stage("flows", wildcards, threads, log)
