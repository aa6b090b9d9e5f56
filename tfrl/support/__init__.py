"""Plumbing that knows nothing of learning: errors, text, files, tables, pictures and limits."""
