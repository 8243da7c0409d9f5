"""Pure JAX geometry of one clip: its orientation, the assignment of its hands, and its normalisation."""
