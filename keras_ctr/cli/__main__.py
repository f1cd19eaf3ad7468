"""Runs the command as `python -m keras_ctr.cli`, where `keras-ctr` is not on the path."""

from keras_ctr.cli import main

if __name__ == "__main__":
    main()
