"""Watches a walk for overlaps, unwritten data and races, and decides which walks to make."""
