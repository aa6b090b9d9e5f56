"""Plants that are FMUs, which FMPy runs."""
