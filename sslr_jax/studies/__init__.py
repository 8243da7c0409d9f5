"""Grids of runs, and their statistics."""
