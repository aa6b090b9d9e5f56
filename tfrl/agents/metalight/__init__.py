"""FRAP++, and MetaLight, which learns a start from which FRAP++ adapts to a new junction."""
