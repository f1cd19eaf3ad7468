"""Tables in, batches of raw columns out. Nothing here imports TensorFlow or Keras."""

from keras_ctr.tables.batch import Batch
from keras_ctr.tables.categories import Categories
from keras_ctr.tables.files import Files
from keras_ctr.tables.join_keys import Join
from keras_ctr.tables.lists import Lists
from keras_ctr.tables.opening import Table, open_table
from keras_ctr.tables.source import Source

__all__ = ["Batch", "Categories", "Files", "Join", "Lists", "Source", "Table", "open_table"]
