"""Exports a .keras file as the next version under a folder, and prints the version's path."""

import argparse
import sys

import keras_ctr as ctr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a .keras file")
    parser.add_argument("base_path", help="the folder of versions, such as models/ctr")
    parser.add_argument("--candidate-columns", nargs="+", metavar="COLUMN", help="adds the rank signature")
    parser.add_argument("--sample", metavar="FILE", help="a CSV or Parquet file with rows for the warm-up")
    parser.add_argument(
        "--negative-sample-rate",
        type=float,
        default=argparse.SUPPRESS,
        help="the share of negatives kept for training; by default, as these weights were last exported",
    )
    options = vars(parser.parse_args())

    import keras  # only now, so that --help is quick

    try:
        print(ctr.export.save(keras.models.load_model(options.pop("model"), compile=False), **options))
    except (ValueError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
