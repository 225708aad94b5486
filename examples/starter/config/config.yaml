name: starter
objective: {metric: error, mode: min}

search:
  algorithm: auto
  trials: 12 # a total: raise it to extend a finished sweep
  parallel: 4 # trials in flight
  seed: 0

space: # a plain value is a constant
  steps: 200
  learning_rate: {loguniform: [1e-3, 0.5]}
  degree: {randint: [1, 7]}

stages: # flows and metric may each be left out
  train:
    command: "{python} train.py {trial_dir}"
    timeout: 10m
    # gpus: 1
    # mem: 8GB
  flows:
    command: "{python} flow.py {input} {output}"
    shards: 2
  metric:
    command: "{python} metric.py {trial_dir}"
