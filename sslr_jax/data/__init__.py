"""Reads files on disk into arrays of clips. No module of this package imports JAX."""
