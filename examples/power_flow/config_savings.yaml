# A longer demo, with pruning and a gate. It goes on top of the demo's config:
#   snakemake --configfile config/config.yaml examples/power_flow/config_savings.yaml
name: opf-savings

# Apart from the demo's trials and tables.
tune_dir: tune/savings
results_dir: results/savings

search:
  trials: 100
  # Of the trainings that reach epoch 30, 60, 120 and so on, the better half goes on.
  prune: {metric: val_mse, grace_steps: 30, reduction_factor: 2, min_trials: 2}

stages:
  flows:
    # Of those that finish, the best quarter gets its power flows.
    only_if: {metric: val_mse, best_fraction: 0.25, min_trials: 2}
