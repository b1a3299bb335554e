format: 1
seconds: 200.0
algo: shared-dqn
episodes: 2
validation_episodes: 1
hidden: 8
scenario: grid:2x1
workers: 0
