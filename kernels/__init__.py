"""Kernel sources, and the code that compiles them. Needs only the standard library."""
