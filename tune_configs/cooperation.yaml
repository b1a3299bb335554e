# Where does cooperation reduce delay? With stop-line loops only, a signal cannot see the vehicles that approach it. At
# twice the demand, it can fill the next signal's roads. `--scenario grid` runs the same comparison on a grid.
settings:
  scenario: arterial
  seconds: 1800
  episodes: 24
  guided_episodes: 0
space:
  sensing: [loops, lanes]
  demand_scale: [1, 2]
variants:
  shared-dqn: {algo: shared-dqn}
  shared-dqn, messages: {algo: shared-dqn, communication: linear}
  shared-dqn, wrong senders: {algo: shared-dqn, communication: linear, wrong_senders: true}
  shared-dqn, shared reward: {algo: shared-dqn, credit: hops}
  ippo: {algo: ippo}
  mappo: {algo: mappo}
  mappo, messages: {algo: mappo, communication: linear}
  mappo, wrong senders: {algo: mappo, communication: linear, wrong_senders: true}
  mappo, shared reward: {algo: mappo, credit: hops}
seeds: 3
