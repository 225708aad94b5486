# On Snakemake's official SLURM plugin (the `slurm` extra). Prefer --profile slurm where you can:
# this one cannot adopt, continue or shard jobs.
executor: slurm
jobs: 500
default-resources:
  runtime: 60 # minutes, for a stage with no timeout
  # slurm_account: lab
  # slurm_partition: cpu
