"""Double DQN (van Hasselt et al. 2016) with n-step returns."""
