"""FRAP++, and MetaLight, which learns initial weights from which FRAP++ adapts to a new junction."""
