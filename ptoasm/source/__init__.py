"""Source text, places in it, diagnostics as data, and the stated limits."""
