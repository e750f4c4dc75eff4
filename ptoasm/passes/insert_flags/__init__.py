"""Inserts the flags and barriers that a kernel leaves to the compiler."""
