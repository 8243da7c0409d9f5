"""Makes `python -m sslr_jax.main --config=FILE` run `sslr train --config=FILE`."""

import sys

from sslr_jax import cli

if __name__ == "__main__":
    sys.exit(cli.main(["train", *sys.argv[1:]]))
