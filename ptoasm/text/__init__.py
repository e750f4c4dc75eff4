"""Reads assembly and PTO IR into the program form, and prints both."""
