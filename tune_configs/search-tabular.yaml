# For q-learning and sarsa.
settings:
  scenario: grid
space:
  algo: {choice: [q-learning, sarsa]}
  lr: {loguniform: [0.05, 0.5]}
  discount: {uniform: [0.2, 0.9]}
  bins: {choice: [[0.1, 0.6], [0.05, 0.3, 0.8], [0.05, 0.2, 0.5, 1.2]]}
seeds: 2
search: optuna
samples: 16
asha: true
