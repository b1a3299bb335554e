# The bundled sweeps of release 0.3.0, by name. A sweep that it started is resumed against these.
algorithms:
  space:
    scenario: [grid, arterial]
    algo: [shared-dqn, idqn, vdn, qmix, maddpg]
  seeds: 3
cooperation:
  settings:
    scenario: arterial
    sensing: loops
  variants:
    none: {}
    communication: {communication: commnet}
    reward decomposition: {credit: hops}
    both: {communication: commnet, credit: hops}
  seeds: 3
search-dqn:
  settings:
    scenario: grid
  space:
    lr: {loguniform: [0.0005, 0.01]}
    discount: {uniform: [0.6, 0.96]}
    hidden: {choice: [32, 48, 64]}
    n_step: {randint: [1, 3]}
    epsilon: {uniform: [0.02, 0.3]}
  seeds: 2
  search: optuna
  samples: 16
  asha: true
search-maddpg:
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
search-mixers:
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
search-tabular:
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
seeds:
  settings:
    scenario: grid
  seeds: 10
  test_seeds: 5
smoke:
  settings:
    scenario: grid:2x2
    seconds: 600
    episodes: 4
    validation_episodes: 1
  space:
    algo: [shared-dqn, idqn]
  seeds: 2
  test_seeds: 2
