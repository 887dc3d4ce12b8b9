"""Compiling a step to a native function, and tuning it for the CPU."""
