"""The assembly language."""
