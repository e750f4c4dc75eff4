"""Runs a kernel on data: inputs, global memory and worker processes."""
