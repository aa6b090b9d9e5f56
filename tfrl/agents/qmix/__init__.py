"""QMIX and VDN: one Q-network for a whole team, trained through a mixer of its values."""
