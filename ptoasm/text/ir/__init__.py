"""PTO IR, the text that compilers emit."""
