rule suggest:
    """Draw a trial's parameters from everything known so far, and make its folder."""
    input:
        previous_draw=sweep.before("suggest"),
    output:
        touch(sweep.marker("suggest")),
    log:
        sweep.log("suggest"),
    localrule: True
    run:
        sweep.draw(wildcards)
