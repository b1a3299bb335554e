# How much the result depends on the training seed.
settings:
  scenario: grid
seeds: 10
test_seeds: 5
