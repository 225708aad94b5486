# The full-size sweep, meant for a cluster with GPUs. From the repository root:
#   snakemake --configfile examples/power_flow/config_torch.yaml
name: opf-torch
objective: {metric: weighted, mode: min}

# Apart from the demo's trials and tables.
tune_dir: tune/torch
results_dir: results/torch

search:
  algorithm: tpe
  trials: 200
  parallel: 50
  seed: 0
  initial:                  # run first; missing keys are drawn
    - {modeltype: 4, batch_size: 64, learning_rate: "logspace(-4,-7)"}
  skip:
    - {modeltype: [2, 3], batch_size: 8}

space:
  case: case30
  epochs: 5000
  modeltype: {quniform: [2, 6, 1]}              # hidden layers
  batch_size: {loguniform: [8, 512], type: int}
  learning_rate: {choice: ["logspace(-4,-7)", "logspace(-3,-5)"]}
  optimizer: {choice: [adam, adamw, rmsprop, sgd]}
  activation: {choice: [relu, elu, gelu, tanh]}
  loss_function: {choice: [mse, l1, huber]}

stages:
  train:
    command: "{python} examples/power_flow/train_torch.py {trial_dir}"
    gpus: 1
    mem: 4GB
    timeout: 12h
  flows:
    function: "examples.power_flow.flow:solve"
    shards: 2
    max_failed: 5%          # the metric counts a failed flow as not converged
  metric:
    command: "{python} examples/power_flow/metric.py {trial_dir}"
