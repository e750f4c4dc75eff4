"""Instructions that put elements in another order: by pattern, by index or by value."""
