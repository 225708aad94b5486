# Laid over config/config.yaml or config_torch.yaml: few files, however many flows there are.
stages:
  train:
    setup: export PACKED_FLOWS=1    # the trainers then write flows/inputs.jsonl
  flows:
    inputs: flows/inputs.jsonl
