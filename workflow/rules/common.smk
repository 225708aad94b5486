from snaketune.rules.wiring import Wiring

# Loads and validates the config. There is no `configfile:`, which would be
# merged with --configfile, and so leak one space into another.
sweep = Wiring(workflow, config)
config.update(sweep.config)
