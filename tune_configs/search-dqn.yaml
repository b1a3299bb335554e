# For shared-dqn; add --set algo=idqn for independent weights.
settings:
  scenario: grid
space:
  lr: {loguniform: [0.0005, 0.01]}
  discount: {uniform: [0.6, 0.96]}
  hidden: {choice: [32, 48, 64]}
  n_step: {randint: [1, 3]}
  epsilon: {uniform: [0.02, 0.3]}
seeds: 2
search: optuna
samples: 16
asha: true
