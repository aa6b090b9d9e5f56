"""Building blocks for compiled code: rollouts, loops, calls and stateless randomness."""
