"""The `keras-ctr` command. Each command imports what it needs when it runs, so `--help` is quick."""

from keras_ctr.cli.app import main

__all__ = ["main"]
