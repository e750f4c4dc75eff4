"""Parses C++ with libclang."""
