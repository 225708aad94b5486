# A longer demo, with pruning and a gate. It goes on top of the demo's config:
#   snakemake --configfile config/config.yaml examples/power_flow/config_savings.yaml
name: opf-savings

# Apart from the demo's trials and tables.
tune_dir: tune/savings
results_dir: results/savings

search:
  trials: 100
  # Of the trainings that reach epoch 30, 45, 68 and so on, the best two thirds go on.
  prune: {metric: est_weighted, grace_steps: 30, reduction_factor: 1.5, min_trials: 2}

stages:
  flows:
    # Of those that finish, the best tenth gets its power flows.
    only_if: {metric: est_weighted, best_fraction: 0.1, min_trials: 2}
