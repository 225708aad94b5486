usage:
  mandatory-flags:
    desc: >-
      No flag is needed. The rules import the snaketune package, so first install it beside
      Snakemake: run `pip install ".[example]"` in a clone. Add `--profile slurm`,
      `--profile htcondor` or `--profile local-gpu` to run the trials there.
    flags:
  # A stage's `conda` and `container` apply whether or not a deployment method is given.
  software-stack-deployment:
    conda: true
    apptainer: true
    apptainer+conda: true
  report: true
