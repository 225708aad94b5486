# Every stage is a SLURM job, and a trial's flows are one job array.
executor: snaketune
jobs: 500 # the most trials in flight, whatever search.parallel says
default-resources:
  backend: slurm
  # slurm_account: lab
  # slurm_partition: cpu
# set-resources:
#   train:
#     slurm_partition: gpu
#     gpu_model: a100
#     walltime: 4h          # the site's limit on one job: a longer timeout goes on in new jobs
#     warn_signal: USR1@120 # sent this many seconds before each job ends
#   metric:
#     backend: local
