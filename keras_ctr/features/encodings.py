"""What `Schema.encoding` returns, gathered from the kinds that learn it."""

from keras_ctr.features.base import FIRST_VALUE_INDEX, Encoding, digest
from keras_ctr.features.kinds.numeric import Bins, Scale
from keras_ctr.features.vocabulary import Vocabulary

__all__ = ["FIRST_VALUE_INDEX", "Bins", "Encoding", "Scale", "Vocabulary", "digest"]
