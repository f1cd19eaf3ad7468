"""From a table to a click model: its columns, the default model, calibration and the verdict."""
