"""Semi-supervised learning (SSL) algorithms, one class each. Importing this package registers the built-in ones."""

from sslr_jax.ssl import algorithm1 as algorithm1
from sslr_jax.ssl import balanced as balanced
from sslr_jax.ssl import contrast as contrast
