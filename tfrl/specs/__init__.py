"""What an environment and a policy exchange, described without TensorFlow or Gymnasium."""
