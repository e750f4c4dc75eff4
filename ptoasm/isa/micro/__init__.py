"""The micro level: one entry for each operation. `table` loads them, when a kernel first uses one."""
