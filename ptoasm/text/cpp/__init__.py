"""Reads PTO kernels that are written in C++."""
