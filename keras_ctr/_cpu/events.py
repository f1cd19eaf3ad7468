"""Two layouts for a batch of sequences behind one interface, so that a layer is written once.

`PaddedEvents` keeps the `(batch, time, ...)` tensors. `PackedEvents`, the CPU path, keeps only the real
events, as `(events, ...)`. In both, an event is followed by the next one of its row.
"""

from keras import ops

from keras_ctr._cpu import switch
from keras_ctr._cpu.common import Tensor
from keras_ctr._cpu.padded_events import PaddedEvents


def events_of(sequences: Tensor, mask: Tensor | None, may_pack: bool = True) -> PaddedEvents:
    """The best layout for `sequences` where the layer is being traced."""
    mask = ops.ones(ops.shape(sequences)[:2], dtype="bool") if mask is None else ops.cast(mask, "bool")
    if may_pack and switch.use_cpu_path():
        from keras_ctr._cpu.packed_events import PackedEvents

        return PackedEvents(mask)
    return PaddedEvents(mask)
