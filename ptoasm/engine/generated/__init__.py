"""Turns a core's busy loops into Python functions."""
