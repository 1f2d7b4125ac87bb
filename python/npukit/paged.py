"""An engine's paged KV cache, described once so that the store's calls need only block ids."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from npukit import _gather
from npukit._core import BufferHandle
from npukit._torch import is_tensor
from npukit.errors import InvalidArgumentError

if TYPE_CHECKING:
    from npukit._core import _Layer


class _Strided(NamedTuple):
    address: int
    element_size: int
    axes: list[tuple[int, int]]  # A length, and a stride in bytes.
    device: int | None
    tensor: object


def _strided(tensor: Any, index: int) -> _Strided:  # noqa: ANN401
    """DLPack lacks some of torch's element types, and not every torch_npu has it."""
    kind, size = tensor.device.type, tensor.element_size()
    if kind not in ("cpu", "cuda", "npu"):
        raise InvalidArgumentError(f"layer {index} is on a {kind} device, which is not supported")
    if tensor.layout != sys.modules["torch"].strided or tensor.is_conj() or tensor.is_neg():
        raise InvalidArgumentError(
            f"layer {index} is sparse or a lazy view, so its memory does not hold its elements"
        )
    axes = [(n, stride * size) for n, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    device = None if kind == "cpu" else tensor.device.index
    return _Strided(tensor.data_ptr(), size, axes, device, tensor)


class _Anchor:
    """Keeps a layer's memory where it is, or else tells that it has moved."""

    def __init__(self, layer: object) -> None:
        owner: Any = layer
        while not is_tensor(owner):
            base = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
            if base is None:
                break
            owner = base
        # NumPy resizes no array that has a weak reference, even with `refcheck=False`.
        numpy = sys.modules.get("numpy")
        self._lock = weakref.ref(owner) if numpy and isinstance(owner, numpy.ndarray) else None
        # torch has no such lock. The storage is held since the tensor may let go of it.
        self._tensor: Any = owner if is_tensor(owner) else None
        if self._tensor is not None:
            self._storage = owner.untyped_storage()
            self._described = self._place()

    def _place(self) -> object:
        tensor = self._tensor
        return tensor.data_ptr(), tensor.shape, tensor.stride(), self._storage.nbytes()

    def has_moved(self) -> bool:
        return self._tensor is not None and self._place() != self._described


class PagedBuffer(BufferHandle):
    """Arrays or tensors whose first axis is the block. A value is one block of each, in order.

    It keeps them alive. With `as_addresses` they count as `(address, size)` pieces do: the
    accelerator's runtime is asked where they are, and no copy waits for torch's stream.
    """

    def __init__(self, layers: Iterable[_Layer], *, as_addresses: bool = False) -> None:
        if hasattr(layers, "shape") or isinstance(layers, str | bytes | bytearray):
            raise TypeError(
                f"layers must be a list, not {type(layers).__name__}: pass [array] for one layer, "
                "or list(array) if its first axis is the layer"
            )
        if isinstance(layers, set | frozenset):
            raise TypeError(
                f"layers must be a list, not {type(layers).__name__}, which has no order"
            )
        self._layers: tuple[Any, ...] = tuple(layers)
        described = [
            _strided(layer, index) if is_tensor(layer) else layer
            for index, layer in enumerate(self._layers)
        ]
        on_device = (t for t in self._layers if is_tensor(t) and t.device.type != "cpu")
        super().__init__(described, as_addresses, None if as_addresses else next(on_device, None))
        self._anchors = [_Anchor(layer) for layer in self._layers]
        self._gathering = _gather.choose(self)

    def _require_unmoved(self, first: int, count: int) -> None:
        """Each call on blocks makes this check of the layers that it will copy."""
        for index, anchor in enumerate(self._anchors[first : first + count], first):
            if anchor.has_moved():
                raise InvalidArgumentError(
                    f"the tensor of layer {index} has been resized, reshaped or given other memory "
                    "since its PagedBuffer was made: make a new one"
                )

    @property
    def layers(self) -> tuple[Any, ...]:
        """The arrays or tensors, as they were given."""
        return self._layers

    def __repr__(self) -> str:
        return (
            f"<npukit.PagedBuffer of {len(self._layers)} layers, "
            f"{self.num_blocks} blocks of {self.block_bytes} bytes>"
        )
