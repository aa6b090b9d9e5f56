"""Loads and runs an exported policy, from a file or on a server. Never imports TensorFlow."""
