"""Reads assembly into a program."""
