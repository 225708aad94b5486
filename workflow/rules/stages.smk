for stage_name in sweep.other_stages:

    rule:
        name:
            stage_name
        input:
            earlier=sweep.before(stage_name),
        output:
            touch(local(sweep.marker(stage_name))),
        log:
            local(sweep.log(stage_name)),
        wildcard_constraints:
            run=sweep.runs,
        threads: sweep.threads(stage_name)
        resources:
            **sweep.resources(stage_name),
        params:
            snaketune=sweep.tag(stage_name),
        run:
            sweep.wait_for_stage(params.snaketune.partition("/")[2], wildcards, threads, log)
