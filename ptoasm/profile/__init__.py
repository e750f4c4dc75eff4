"""Estimates how long a kernel takes, and where the time goes."""
