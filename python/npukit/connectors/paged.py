"""Where a block's bytes lie in an engine's paged KV cache, whatever the order of its axes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol


class Tensor(Protocol):
    """What is needed of a torch tensor."""

    @property
    def shape(self) -> Sequence[int]: ...
    def stride(self) -> Sequence[int]: ...
    def element_size(self) -> int: ...
    def data_ptr(self) -> int: ...


class _Axis(NamedTuple):
    stride: int  # In bytes.
    length: int


class _Run(NamedTuple):
    address: int  # In block 0.
    size: int
    step: int  # From one block to the next.


def _split_off_blocks(tensor: Tensor, num_blocks: int) -> tuple[int, list[_Axis]]:
    """The step from block to block, and the axes within a block."""
    strides = (stride * tensor.element_size() for stride in tensor.stride())
    axes = list(map(_Axis, strides, tensor.shape))
    keys_and_values_first = len(axes) > 1 and axes[0].length == 2 and num_blocks > 2
    blocks = axes.pop(1 if keys_and_values_first else 0)
    # A kernel may divide each of the scheduler's blocks into several of its own.
    parts, rest = divmod(blocks.length, num_blocks)
    if rest or not parts:
        raise ValueError(f"a KV tensor of shape {tuple(tensor.shape)} has no {num_blocks} blocks")
    return blocks.stride * parts, [_Axis(blocks.stride, parts), *axes]


def _runs(tensor: Tensor, step: int, axes: list[_Axis]) -> Iterator[_Run]:
    """A block's bytes in the order of memory, so that they make as few runs as possible."""
    size, addresses = tensor.element_size(), [tensor.data_ptr()]
    for axis in sorted(axis for axis in axes if axis.length > 1):
        if axis.stride == size and len(addresses) == 1:
            size *= axis.length
        else:
            addresses = [at + i * axis.stride for i in range(axis.length) for at in addresses]
    return (_Run(address, size, step) for address in addresses)


class PagedCache:
    """Maps block ids to pieces for the store. The tensors are kept alive, and never touched."""

    def __init__(self, tensors: Iterable[Tensor], num_blocks: int) -> None:
        # Layers that share their KV are given the same tensor.
        self._tensors = list({tensor.data_ptr(): tensor for tensor in tensors}.values())
        self._num_blocks = num_blocks
        self._runs: list[_Run] = []
        self.format: list[object] = []
        """Equal for two caches whose blocks can be exchanged as bytes, whatever their sizes."""
        for tensor in self._tensors:
            step, axes = _split_off_blocks(tensor, num_blocks)
            order = sorted((i for i, a in enumerate(axes) if a.length > 1), key=axes.__getitem__)
            self.format.append((tensor.element_size(), [axis.length for axis in axes], order))
            for run in _runs(tensor, step, axes):
                self._append(run)
        self.block_bytes = sum(run.size for run in self._runs)

    def _append(self, run: _Run) -> None:
        last = self._runs[-1] if self._runs else None
        if last and last.step == run.step and last.address + last.size == run.address:
            self._runs[-1] = last._replace(size=last.size + run.size)
        else:
            self._runs.append(run)

    def pieces(self, block: int) -> list[tuple[int, int]]:
        if not 0 <= block < self._num_blocks:
            raise IndexError(f"there is no block {block} in a cache of {self._num_blocks}")
        return [(address + block * step, size) for address, size, step in self._runs]
