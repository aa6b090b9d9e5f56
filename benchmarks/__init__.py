"""What the manual's figures come from. `python -m benchmarks` runs them, from the checkout."""
