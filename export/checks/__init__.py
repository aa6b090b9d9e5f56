"""Whether a written file is the policy."""
