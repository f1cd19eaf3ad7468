"""A tf.data.Dataset gives the same rows whether it is batched or not."""

import pytest

from keras_ctr.tables import open_table

tf = pytest.importorskip("tensorflow")


def records(lists):
    examples = [tf.train.Example() for _ in range(3)]
    for row, example in enumerate(examples):
        example.features.feature["item"].bytes_list.value.append(b"abc"[row : row + 1])
        example.features.feature["tags"].int64_list.value.extend([row, row + 1])
    spec = {"item": tf.io.FixedLenFeature([1], tf.string), "tags": lists}
    serialized = tf.data.Dataset.from_tensor_slices([example.SerializeToString() for example in examples])
    return serialized.map(lambda record: tf.io.parse_single_example(record, spec))


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    "lists",
    [tf.io.VarLenFeature(tf.int64), tf.io.RaggedFeature(tf.int64), tf.io.FixedLenFeature([2], tf.int64)],
)
def test_scalars_of_shape_one_beside_a_list(lists, batched):
    (batch,) = open_table(records(lists).ragged_batch(2) if batched else records(lists)).batches()
    assert batch.arrow("item").to_pylist() == ["a", "b", "c"]
    assert batch.arrow("tags").to_pylist() == [[0, 1], [1, 2], [2, 3]]


def test_lists_alone_look_like_a_batch_until_their_lengths_differ():
    rows = tf.data.Dataset.range(1, 3).map(lambda n: {"a": tf.range(n), "b": tf.range(2 * n)})
    with pytest.raises(ValueError, match="ragged_batch"):
        open_table(rows).to_frame()
    assert len(open_table(rows.ragged_batch(8)).to_frame()) == 2
