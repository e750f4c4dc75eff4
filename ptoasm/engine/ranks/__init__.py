"""Steps for kernels that run on several devices, or whose blocks signal each other."""
