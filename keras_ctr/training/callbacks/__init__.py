"""All that `ctr.fit` adds to Keras's `fit`. Pass them in the order of `__all__`.

Example:
    >>> import keras_ctr as ctr
    >>> log = ctr.datasets.generate_clicks(rows=1000)
    >>> train, valid = log[:800], log[800:]
    >>> schema = ctr.Schema.infer(train, exclude=["clicked", "timestamp"])
    >>> model = ctr.models.FM(schema)
    >>> model.compile(ctr.optimizers.LazyAdam(0.01), "binary_crossentropy")
    >>> rows = ctr.data.make_dataset(train, schema, label="clicked", batch_size=32, shuffle=True)
    >>> callbacks = [AverageWeights(), Validate(valid, label="clicked"), KeepBest()]
    >>> sorted(model.fit(rows, epochs=2, callbacks=callbacks, shuffle=False, verbose=0).history)
    ['learning_rate', 'loss', 'val_auc', 'val_log_loss']
"""

from keras_ctr.training.callbacks.average_weights import AverageWeights
from keras_ctr.training.callbacks.checkpoint import Checkpoint
from keras_ctr.training.callbacks.keep_best import KeepBest
from keras_ctr.training.callbacks.show_progress import ShowProgress
from keras_ctr.training.callbacks.validate import Validate

__all__ = ["AverageWeights", "Validate", "KeepBest", "Checkpoint", "ShowProgress"]  # noqa: RUF022
