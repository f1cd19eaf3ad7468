"""From a table to a trained model. Import the modules themselves, so that `--help` loads no TensorFlow."""
