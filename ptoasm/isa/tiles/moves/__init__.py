"""Instructions that move tiles between memories and within them, and what each route asks on each chip."""
