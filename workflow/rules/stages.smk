# A rule for each other stage in the config. Its body waits while the engine runs that stage for each
# trial. The body runs after this loop has ended, so it takes the stage's name from `params`.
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
            sweep.wait_for_stage(sweep.step_of(params.snaketune), wildcards, threads, log)
