"""Follows the accesses to a block's on-chip memories."""
