"""Settings, config files and the registry of algorithms. Nothing here loads TensorFlow."""
