rule suggest:
    """Draw each trial's parameters from everything known so far, and make its folder."""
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
