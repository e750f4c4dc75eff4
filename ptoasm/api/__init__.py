"""The Python calls. The commands only parse options, call these and show what comes back."""
