"""Finds races and unwritten data in global memory."""
