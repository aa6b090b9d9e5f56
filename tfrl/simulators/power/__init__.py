"""`tfrl/Power-v0`: device-to-device pairs choose resource blocks and powers inside a cell."""
