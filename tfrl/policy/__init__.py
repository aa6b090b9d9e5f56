"""The policy, from raw observation to legal action: what is evaluated, and what is exported."""
