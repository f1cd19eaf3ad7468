"""Input pipelines and event-log tools."""

from keras_ctr.data.histories import add_history, latest_history
from keras_ctr.data.negatives import sample_negatives
from keras_ctr.data.splits import split_by_time, split_last

__all__ = ["add_history", "latest_history", "sample_negatives", "split_by_time", "split_last"]
