"""Argument parsing and printing. Each command imports what it needs only once it runs."""
