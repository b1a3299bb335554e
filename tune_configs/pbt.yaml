# Population-based training of mappo: 8 members, and 5 generations of 8 episodes.
settings:
  scenario: grid
  algo: mappo
  episodes: 40
  validations: 5
space:
  lr: {loguniform: [0.0005, 0.01]}
  entropy: {loguniform: [0.001, 0.05]}
  clip: {uniform: [0.1, 0.3]}
  gae_lambda: {uniform: [0.5, 0.95]}
seeds: 2
samples: 8
pbt: true
