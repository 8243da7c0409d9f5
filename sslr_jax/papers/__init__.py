"""Code specific to the two papers: the iconicity comparison, its concepts, and the published figures."""
