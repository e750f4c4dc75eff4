"""The typed, structured kernel that both languages become, and the passes over it."""
