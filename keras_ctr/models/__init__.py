"""The models. Each is a function from a schema to an uncompiled functional `keras.Model`.

A model takes `schema.inputs()` and gives one float32 number a row. In the equations `e_i` is the embedding of
field i. Every model but DIN and DIEN averages a history into a field. The models share these arguments.

Args:
    schema: An adapted schema.
    embedding_dim: The length of each embedding.
    task: "binary" gives a click probability, "regression" any number.
    hidden_units: The widths of the tower, which is the MLP of the equation.
    activation: The tower's: "dice", "prelu" or the name of a Keras activation.
    batch_norm: Normalise each layer of the tower.
    dropout: The share of each tower layer's outputs dropped in training.
    embedding_l2: L2 on whole tables; see `layers.FeatureEmbedding`.
    minibatch_l2: The mini-batch-aware penalty, which keeps updates sparse; see there too.
"""

from keras_ctr.models.afm import AFM
from keras_ctr.models.autoint import AutoInt
from keras_ctr.models.dcn import DCN
from keras_ctr.models.deep_fm import DeepFM
from keras_ctr.models.dien import DIEN
from keras_ctr.models.din import DIN
from keras_ctr.models.dnn import DNN
from keras_ctr.models.drn import DRN
from keras_ctr.models.final_mlp import FinalMLP
from keras_ctr.models.fm import FM
from keras_ctr.models.mask_net import MaskNet
from keras_ctr.models.nfm import NFM
from keras_ctr.models.wide_deep import WideDeep

__all__ = [
    "AFM",
    "DCN",
    "DIEN",
    "DIN",
    "DNN",
    "DRN",
    "FM",
    "NFM",
    "AutoInt",
    "DeepFM",
    "FinalMLP",
    "MaskNet",
    "WideDeep",
]
