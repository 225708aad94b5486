rule train:
    """Wait while the engine trains each trial's model, which also writes the flows' inputs."""
    input:
        draw=sweep.before("train"),
    output:
        touch(local(sweep.marker("train"))),
    log:
        local(sweep.log("train")),
    wildcard_constraints:
        run=sweep.runs,
    threads: sweep.threads("train")
    resources:
        **sweep.resources("train"),
    params:
        snaketune=sweep.tag("train"),
    run:
        sweep.wait_for_stage("train", wildcards, threads, log)
