name: digits
objective: {metric: error, mode: min}

search: {algorithm: grid, parallel: 2}

space:
  filters: {choice: [8, 32, 96]}
  penalty: {choice: [0.01, 0.1, 1, 10, 100, 1000]}

stages:
  prepare: # once for the whole sweep
    command: "{python} prepare.py"
    uses: []
  features: # once for each number of filters
    command: "{python} features.py {flags}"
    uses: [filters]
  folds: # from here on, once for each trial
    function: "folds:validate"
    inputs: folds/inputs.jsonl
  score:
    command: "{python} score.py"
