"""What users do with runs: fit, resume, load, compare, tune and plot them."""
