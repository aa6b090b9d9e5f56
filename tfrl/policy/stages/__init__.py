"""What lies between a plant and a network. `tfrl.policy.pipeline` lists the stages and runs them."""
