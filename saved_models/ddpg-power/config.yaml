format_version: 2
algo: ddpg
env: tfrl/Power-v0
env_args:
  layout_seed: 11
steps: 240000
seed: 11
backend: auto
settings:
  num_envs: 8
  rollout_steps: 10
  frame_stack: 1
  workers: null
  log_every: 0
  checkpoint_seconds: 60.0
  eval_every: 0
  eval_episodes: 100
  eval_sampled: false
  target_return: null
  hidden:
  - 32
  - 32
  convolutions:
  - 16
  - 32
  - 32
  activation: relu
  buffer_size: 5000
  warmup_steps: 1000
  batch_size: 32
  updates_per_step: 0.125
  gamma: 0.1
  n_step: 1
  learning_rate: 3.0e-05
  learning_rate_schedule: linear
  exploration_fraction: 1.0
  normalize_observations: true
  normalize_rewards: true
  center_rewards: true
  critic_hidden:
  - 64
  squash: tanh
  critic_learning_rate: 0.001
  saturation_penalty: 0.001
  tau: 0.01
  noise: gaussian
  noise_scale: 1.0
  final_noise_scale: 0.3
  ou_theta: 0.15
  ou_dt: 1.0
  twin_critics: false
  target_noise: 0.0
  target_noise_clip: 0.5
  policy_delay: 1
