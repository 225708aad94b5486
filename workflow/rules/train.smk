rule train:
    """Fit the model, and write the flows' inputs."""
    input:
        draw=sweep.before("train"),
    output:
        touch(sweep.marker("train")),
    log:
        sweep.log("train"),
    priority: 1
    threads: sweep.threads("train")
    resources:
        **sweep.resources("train"),
    run:
        sweep.run_here("train", wildcards, threads, log)
