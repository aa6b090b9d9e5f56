"""Wraps a policy's C as an FMU for co-simulation, in FMI 2.0."""
