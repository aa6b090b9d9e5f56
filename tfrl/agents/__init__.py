"""The algorithms. Each is a package: `settings` needs no TensorFlow, and `agent` holds the rest."""
