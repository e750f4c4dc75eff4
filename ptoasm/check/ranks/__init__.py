"""Checks the order between the cores of all blocks and ranks."""
