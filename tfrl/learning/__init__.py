"""What agents learn with: losses, distributions, replay, optimisers and running moments."""
