"""One kind of column a file. `import keras_ctr` loads them, so they import heavy libraries only on use."""
