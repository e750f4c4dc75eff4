"""Reads PTO IR into a program."""
