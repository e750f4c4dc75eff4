"""Renders data for the terminal and as JSON. It decides nothing."""
