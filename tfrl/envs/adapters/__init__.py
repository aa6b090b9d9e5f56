"""Other libraries' environments in tfrl's terms, and tfrl's in theirs."""
