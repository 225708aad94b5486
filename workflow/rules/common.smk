from snaketune.rules.wiring import Wiring

# `sweep` gives the rules their inputs, outputs, resources and bodies. Making it loads and validates
# the config. There is no `configfile:`, which would be merged with --configfile, and so leak one
# space into another.
sweep = Wiring(workflow, config)
config.update(sweep.config)
