"""A two-tower retriever on TensorFlow Recommenders, in front of any ranker.

`fit` and `Recommender` need the extra `[tfrs]`, and `TF_USE_LEGACY_KERAS=1` in the environment before
TensorFlow is imported. Nothing in this package sets that variable.
"""

from keras_ctr.retrieval.recommender import Recommender
from keras_ctr.retrieval.training import fit
from keras_ctr.retrieval.two_tower import TwoTower

__all__ = ["Recommender", "TwoTower", "fit"]
