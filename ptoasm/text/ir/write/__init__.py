"""Writes a program as PTO IR."""
