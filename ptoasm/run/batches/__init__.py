"""Does the maths of many trips of a loop in one NumPy call for each instruction."""
