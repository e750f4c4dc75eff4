"""Finds the stand-ins that reach each instruction and avoid faults, and weighs what their walks show."""
