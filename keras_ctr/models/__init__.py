"""The models. Each is a function from a schema to an uncompiled functional `keras.Model`."""

from keras_ctr.models.afm import AFM
from keras_ctr.models.autoint import AutoInt
from keras_ctr.models.deep_fm import DeepFM
from keras_ctr.models.dien import DIEN
from keras_ctr.models.din import DIN
from keras_ctr.models.dnn import DNN
from keras_ctr.models.drn import DRN
from keras_ctr.models.fm import FM
from keras_ctr.models.nfm import NFM
from keras_ctr.models.wide_deep import WideDeep

__all__ = ["AFM", "DIEN", "DIN", "DNN", "DRN", "FM", "NFM", "AutoInt", "DeepFM", "WideDeep"]
