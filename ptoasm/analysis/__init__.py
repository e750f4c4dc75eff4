"""Facts about a program that several tools need. Nothing here changes a program."""
