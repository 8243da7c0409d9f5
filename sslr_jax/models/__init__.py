"""Flax modules, the registered architectures that build them, and their losses."""
