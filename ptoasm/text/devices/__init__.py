"""Reads and writes the operations between devices. Only a kernel that has one loads this."""
