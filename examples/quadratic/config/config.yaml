# The smallest sweep: one stage, no script, and the result read from what the command prints.
name: quadratic
objective: {metric: loss, mode: min}
search: {trials: 30, parallel: 2}
space:
  x: {uniform: [-5, 5]}
  y: {uniform: [-5, 5]}
stages:
  train:
    command: awk -v x={params.x} -v y={params.y} 'BEGIN { print "loss", (x - 1)^2 + (y + 2)^2 }'
    results: {regex: 'loss (?P<loss>\S+)'}
