"""Writes a program as assembly."""
