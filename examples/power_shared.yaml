# One small policy for every transmitter, trained on a fresh layout in each episode.
algo: ppo
env: tfrl/Power-v0
env_args:
  actions: discrete
  observation: blocks
  reward: externality
  layout_seed: null
steps: 150000
settings:
  per_row: true
  agent_identity: false
  team_reward: own
  hidden: [32, 32]
  gamma: 0
  num_envs: 16
  rollout_steps: 10
  epochs: 1
  minibatches: 4
  learning_rate: 0.003
  entropy_weight: 0.02
