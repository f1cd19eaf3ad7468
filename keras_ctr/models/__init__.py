"""The models. Each is a function from a schema to an uncompiled functional `keras.Model`.

A model takes `schema.inputs()` and gives one float32 number a row. In the equations `e_i` is the embedding of
field i. A model that does not attend to a history averages it into a field. A model of several tasks gives a
dict of such numbers, by label.

A function's defaults are what `train` uses for the model of that name; docs/models.md lists the arguments of
each paper's exact form. Unless you pass them, `minibatch_l2`, `batch_norm` and `dropout` are off when every
task is a regression. `minibatch_l2` is also off if you pass `embedding_l2`, or if a hashed column was never
adapted and so has no counts. The models share these arguments.

Args:
    schema: An adapted schema.
    embedding_dim: The length of each embedding.
    task: "binary" gives a click probability, "regression" any number.
    hidden_units: The widths of the tower, which is the MLP of the equation.
    activation: The tower's: "dice", "prelu" or the name of a Keras activation.
    batch_norm: Normalise each layer of the tower.
    dropout: The share of each tower layer's outputs dropped in training.
    use_repeats: Give the tower the candidate's count and recency in each history; see `layers.Repeats`.
    recent_events: Attend to this many of the latest events, or with 0 to all. Repeats are counted in all.
    tasks: The labels, each binary, or a dict from each label to "binary" or "regression".
    embedding_l2: L2 on whole tables; see `layers.FeatureEmbedding`.
    minibatch_l2: The mini-batch-aware penalty, which keeps updates sparse; see there too.
"""

from keras_ctr.models.afm import AFM
from keras_ctr.models.autoint import AutoInt
from keras_ctr.models.bst import BST
from keras_ctr.models.dcn import DCN
from keras_ctr.models.deep_fm import DeepFM
from keras_ctr.models.dien import DIEN
from keras_ctr.models.din import DIN
from keras_ctr.models.dnn import DNN
from keras_ctr.models.drn import DRN
from keras_ctr.models.esmm import ESMM
from keras_ctr.models.final_mlp import FinalMLP
from keras_ctr.models.fm import FM
from keras_ctr.models.mask_net import MaskNet
from keras_ctr.models.mmoe import MMoE
from keras_ctr.models.nfm import NFM
from keras_ctr.models.ple import PLE
from keras_ctr.models.shared_bottom import SharedBottom
from keras_ctr.models.sim import SIM
from keras_ctr.models.tab_m import TabM
from keras_ctr.models.wide_deep import WideDeep

__all__ = [
    "AFM",
    "BST",
    "DCN",
    "DIEN",
    "DIN",
    "DNN",
    "DRN",
    "ESMM",
    "FM",
    "NFM",
    "PLE",
    "SIM",
    "AutoInt",
    "DeepFM",
    "FinalMLP",
    "MMoE",
    "MaskNet",
    "SharedBottom",
    "TabM",
    "WideDeep",
]
