"""Pinball (Konidaris and Barto 2009): steer a ball through obstacles into a hole."""
