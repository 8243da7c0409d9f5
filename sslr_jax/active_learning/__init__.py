"""Selects the clips that a person should label, and the labels that a person should check."""
