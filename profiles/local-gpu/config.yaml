# Every stage runs on this machine, and each gets GPUs that no one else is using.
# Unlike plain `snakemake`, it refuses to start without them. CUDA_VISIBLE_DEVICES narrows the choice.
executor: snaketune
jobs: 500 # the most trials in flight, whatever search.parallel says
default-resources:
  backend: local
  must_have_gpu: true
# set-resources:
#   train:
#     gpus: 0.25 # four trainings share a GPU
