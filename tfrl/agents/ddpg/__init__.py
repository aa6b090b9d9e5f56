"""DDPG (Lillicrap et al. 2016) and TD3 (Fujimoto et al. 2018), for one agent or one for each of a team."""
