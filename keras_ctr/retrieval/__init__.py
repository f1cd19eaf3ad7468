"""A two-tower retriever on TensorFlow Recommenders, in front of any ranker.

`fit` needs the extra `[tfrs]`, and `TF_USE_LEGACY_KERAS=1` in the environment before
TensorFlow is imported. Nothing in this package sets that variable.
"""

from keras_ctr.models.two_tower import TwoTower
from keras_ctr.retrieval.recommender import Recommender
from keras_ctr.retrieval.training import fit

__all__ = ["Recommender", "TwoTower", "fit"]
