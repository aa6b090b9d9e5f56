"""`vary` and `limits`, which lie on the environment's side of a policy and are never exported."""
