# On Snakemake's official HTCondor plugin (the `htcondor` extra). Prefer --profile htcondor where
# you can: this one cannot adopt, continue or shard jobs.
executor: htcondor
jobs: 500
default-resources:
  getenv: true # where the pool refuses this, list names: PATH,HOME,LD_LIBRARY_PATH
  request_memory: 2GB # for a stage with no mem
  request_disk: 100MB
