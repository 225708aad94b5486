# A longer demo, with pruning and a gate. It goes on top of the demo's config:
#   snakemake --configfile config/config.yaml examples/power_flow/config_savings.yaml
name: opf-savings

# Apart from the demo's trials and tables.
tune_dir: tune/savings
results_dir: results/savings

search:
  trials: 100
  # Of the trainings that reach epoch 100, 200, 400 and so on, the better half goes on.
  prune: {metric: est_weighted, grace_steps: 100, reduction_factor: 2, min_trials: 2}

stages:
  flows:
    # Of those that finish, only the best so far gets its power flows: the metric is that good.
    only_if: {metric: est_weighted, best_fraction: 0.02, min_trials: 2}
