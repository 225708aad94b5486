rule suggest:
    """Wait while the engine draws each trial's parameters, from the results so far."""
    input:
        stage_inputs=sweep.before("suggest"),
    output:
        touch(local(sweep.marker("suggest"))),
    log:
        local(sweep.log("suggest")),
    wildcard_constraints:
        run=sweep.runs,
    params:
        snaketune=sweep.tag("suggest"),
    run:
        sweep.wait_for_stage("suggest", wildcards, threads, log)
