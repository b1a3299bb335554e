# For vdn and qmix.
settings:
  scenario: grid
space:
  algo: {choice: [vdn, qmix]}
  lr: {loguniform: [0.0005, 0.01]}
  anchor: {loguniform: [0.1, 4]}
  target_rate: {loguniform: [0.01, 0.1]}
seeds: 2
search: optuna
samples: 16
asha: true
