# The config of the `pretrained` policy. docs/pretrained.md has the command.
scenario: [district:1-1000, district:1001-1800, town:1-130, suburb:1-130, downtown:1-60]
also_timings: [resco, resco-5s]
seconds: 480
episodes: 2450  # one per town; the others are replays
validations: 3
validate_from: 0.4
validation_episodes: 21  # the number of selection towns
workers: 0

algo: shared-dqn
teacher: prior  # imitated at congested signals only
guided_episodes: 2450
imitation: 0.02
hidden: 48
reward: {time-loss: 1, blocking: 3}
discount: 0.8
damping: 1.5
epsilon: 0.1
epsilon_end: 0.03
lr: 0.003
lr_end: 0.02
batch_size: 320
updates_per_step: 0.1
replay_mb: 3000
fragment: 100
