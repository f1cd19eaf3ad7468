"""Keras layers for click models. They are written in `keras.ops`, and compose in the functional API."""

from keras_ctr.layers import stored  # noqa: F401  (registers its classes)
from keras_ctr.layers.attention_pooling import AttentionPooling
from keras_ctr.layers.attentional_gru import AGRU, AIGRU, AUGRU
from keras_ctr.layers.bi_interaction import BiInteraction
from keras_ctr.layers.bilinear_fusion import BilinearFusion
from keras_ctr.layers.blend import Blend
from keras_ctr.layers.calibration import Calibration
from keras_ctr.layers.cross_layer import CrossLayer
from keras_ctr.layers.dice import Dice
from keras_ctr.layers.dice_tower import DiceTower
from keras_ctr.layers.ensemble_tower import EnsembleTower
from keras_ctr.layers.expert_gate import ExpertGate
from keras_ctr.layers.experts import Experts
from keras_ctr.layers.feature_embedding import FeatureEmbedding
from keras_ctr.layers.feature_gate import FeatureGate
from keras_ctr.layers.funnel import Funnel
from keras_ctr.layers.gru_cells import AGRUCell, AUGRUCell
from keras_ctr.layers.history_search import HistorySearch
from keras_ctr.layers.interest_extractor import InterestExtractor
from keras_ctr.layers.linear import Linear
from keras_ctr.layers.mask_block import MaskBlock
from keras_ctr.layers.mean_pooling import MeanPooling
from keras_ctr.layers.multi_head_self_attention import MultiHeadSelfAttention
from keras_ctr.layers.pairwise_interaction import PairwiseInteraction
from keras_ctr.layers.recency import Recency
from keras_ctr.layers.repeats import Repeats
from keras_ctr.layers.stack_fields import StackFields
from keras_ctr.layers.target_attention import TargetAttention

__all__ = [
    "AGRU",
    "AIGRU",
    "AUGRU",
    "AGRUCell",
    "AUGRUCell",
    "AttentionPooling",
    "BiInteraction",
    "BilinearFusion",
    "Blend",
    "Calibration",
    "CrossLayer",
    "Dice",
    "DiceTower",
    "EnsembleTower",
    "ExpertGate",
    "Experts",
    "FeatureEmbedding",
    "FeatureGate",
    "Funnel",
    "HistorySearch",
    "InterestExtractor",
    "Linear",
    "MaskBlock",
    "MeanPooling",
    "MultiHeadSelfAttention",
    "PairwiseInteraction",
    "Recency",
    "Repeats",
    "StackFields",
    "TargetAttention",
]
