"""Proves that flags and barriers can go, or be weaker, whatever the trip counts and branches."""
