"""Collect, update, and fire log, evaluation and checkpoint events. It names no algorithm."""
