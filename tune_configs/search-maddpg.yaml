# For maddpg.
settings:
  scenario: grid
  algo: maddpg
space:
  lr: {loguniform: [0.0005, 0.01]}
  critic: {choice: [neighbours, all]}
  discount: {uniform: [0.6, 0.96]}
  target_rate: {loguniform: [0.01, 0.1]}
seeds: 2
search: optuna
samples: 16
asha: true
