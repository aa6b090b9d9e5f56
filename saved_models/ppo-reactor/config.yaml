format_version: 4
algo: ppo
env: examples.reactor:Reactor
env_args: {}
steps: 2000000
seed: 2
backend: host
settings:
  num_envs: 32
  rollout_steps: 64
  frame_stack: 1
  workers: null
  log_every: 0
  checkpoint_seconds: 60.0
  eval_every: 0
  eval_episodes: 100
  eval_sampled: false
  target_return: null
  keep_best: true
  fallback: null
  check_bounds: true
  hold_steps: null
  vary:
    gain:
    - 0.7
    - 1.3
    delay:
    - 0
    - 2
    offset: 0.15
    bias:
      kelvin: 0.97
  limits:
    kelvin:
    - null
    - 330.0
  limit_rate: 0.05
  network: null
  network_formats:
  - onnx
  - savedmodel
  convolutions:
  - 16
  - 32
  - 32
  image_range: seen
  normalize_observations: true
  critic_network: null
  critic_only: []
  track:
  - - 0
    - 2
  preprocess: null
  max_action_change: []
  imitate: []
  imitation_steps: 40000
  imitation_updates: 12000
  anchor_share: 0.5
  log_columns: {}
  log_gaps: refuse
  per_row: false
  hidden:
  - 64
  - 64
  activation: tanh
  initial_log_std: -1.5
  adaptive_spread: true
  recurrent: false
  memory_size: 64
  sequence_steps: 32
  central_critic: true
  team_reward: sum
  agent_identity: true
  epochs: 6
  minibatches: 8
  batch_size: null
  gamma: 0.96
  gae: true
  gae_lambda: 0.75
  critic_target: advantage
  recompute_advantages: true
  clip: 0.2
  clip_schedule: constant
  value_clip: null
  entropy_weight: 0.015
  novelty_weight: 0.0
  learning_rate: 0.001
  critic_learning_rate: null
  learning_rate_schedule: linear
  adam_epsilon: 1.0e-05
  adam_epsilon_schedule: constant
  max_grad_norm: 0.5
  normalize_rewards: true
  center_values: true
