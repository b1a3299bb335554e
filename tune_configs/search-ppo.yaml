# For ippo and mappo.
settings:
  scenario: grid
space:
  algo: {choice: [ippo, mappo]}
  lr: {loguniform: [0.0005, 0.01]}
  discount: {uniform: [0.6, 0.96]}
  gae_lambda: {uniform: [0.5, 0.95]}
  entropy: {loguniform: [0.001, 0.05]}
  epochs: {randint: [2, 8]}
seeds: 2
search: optuna
samples: 16
asha: true
