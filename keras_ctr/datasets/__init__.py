"""Generated logs, and loaders for public data sets.

A loader looks in the folder that the environment variable `KERAS_CTR_DATA` names. What is not
there is downloaded from its publisher into Keras's cache. Each data set has its own terms of use.
"""

from keras_ctr.datasets.generated import generate_clicks
from keras_ctr.datasets.orders import generate_orders
from keras_ctr.datasets.public import load_amazon_beauty, load_avazu, load_criteo, load_frappe, load_movielens
from keras_ctr.datasets.searches import generate_searches

__all__ = [
    "generate_clicks",
    "generate_orders",
    "generate_searches",
    "load_amazon_beauty",
    "load_avazu",
    "load_criteo",
    "load_frappe",
    "load_movielens",
]
