# A quick end-to-end check: two algorithms and two seeds on a small grid.
settings:
  scenario: grid:2x2
  seconds: 600
  episodes: 4
  validation_episodes: 1
space:
  algo: [shared-dqn, idqn]
seeds: 2
test_seeds: 2
