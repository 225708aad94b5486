usage:
  mandatory-flags:
    desc: >-
      No flag is needed. The rules import the snaketune package, so first install it beside
      Snakemake: run `pip install ".[example]"` in a clone. Add `--profile slurm`,
      `--profile htcondor` or `--profile local-gpu` to run the trials there.
    flags:
  # A stage's `setup` in the config chooses its environment.
  software-stack-deployment:
    conda: false
    apptainer: false
    apptainer+conda: false
  report: true
