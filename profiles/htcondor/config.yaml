# Every stage is an HTCondor job. The pool's machines must share this folder's file system.
executor: snaketune
jobs: 500 # the most trials in flight, whatever search.parallel says
default-resources:
  backend: htcondor
  # requirements: OpSysMajorVer >= 9
  # classad_ProjectName: lab
  # request_disk: 2GB
# set-resources:
#   train:
#     require_gpus: Capability >= 8.0
#   metric:
#     backend: local
