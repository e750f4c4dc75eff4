"""Skips the trips of a loop that provably do again what earlier ones did."""
