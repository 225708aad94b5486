"""concurrent.futures executors on SLURM, on HTCondor and on the GPUs of this machine."""
