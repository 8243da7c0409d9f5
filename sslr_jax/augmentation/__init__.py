"""Random changes to training clips, as pure JAX functions of one clip."""
