"""Walks the scalar code of each core, issues its instructions to pipes, and schedules the cores."""
