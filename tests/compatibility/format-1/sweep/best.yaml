format: 1
seconds: 600.0
episodes: 10
validations: 1
validation_episodes: 1
hidden: 16
scenario: grid:1x1
workers: 0
