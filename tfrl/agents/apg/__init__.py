"""Analytic policy gradients: learning from the derivatives of a compiled plant."""
