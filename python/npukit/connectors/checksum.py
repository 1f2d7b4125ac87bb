"""A checksum of tensors that is computed on their devices, to tell whether they have changed.

It reads each byte once, as a decoding step does. It is built to notice accidents, and is too weak
to stand for weights in a key.
"""

from collections.abc import Iterator, Mapping

import torch

from npukit.connectors.keys import digest

# A tensor is cut into tables of 64-bit words, and each column is summed. Two changes can cancel
# only in one column of one table, and a prime width lines up with no tensor's own rows.
_WIDTH = 2039
# A table is summed in two stages, since a CPU prefetches only about 32 rows at a time.
_HEIGHTS = (31, 7)
_WORDS_PER_FOLD = 1 << 19  # Bounds the memory that a checksum takes on a device.
_ODD_MULTIPLIER = 0x2545F4914F6CDD1D


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    """In the order of memory, so that a transposed tensor is not copied."""
    axes = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    data = tensor.data.permute(axes).contiguous()
    data = data.as_strided([data.numel()], [1]).view(torch.uint8)
    return data.clone() if data.storage_offset() % 8 else data


def _sums(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    data = _bytes(tensor)
    if odd_bytes := data.numel() % 8:
        yield data[-odd_bytes:].long()
        data = data[:-odd_bytes]
    words = data.view(torch.int64)
    rows, rest = divmod(words.numel(), _WIDTH)
    if rest:
        yield words[-rest:]
    table = words[: rows * _WIDTH].view(rows, _WIDTH)
    for height in _HEIGHTS:
        groups, last_rows = divmod(table.shape[0], height)
        if last_rows:
            yield table[-last_rows:].sum(0)
        if not groups:
            return
        table = table[: groups * height].view(groups, height, _WIDTH).sum(1)
    yield table.view(-1)


def _fold(sums: list[torch.Tensor]) -> torch.Tensor:
    """Mixes each word with its position, so that changes to several do not cancel."""
    words = torch.cat(sums)
    words += torch.arange(words.numel(), device=words.device).mul_(_ODD_MULTIPLIER)
    for _ in range(2):
        words ^= words >> 32
        words *= _ODD_MULTIPLIER
    return words.sum()


def _folds(tensors: Iterator[torch.Tensor]) -> Iterator[torch.Tensor]:
    sums: list[torch.Tensor] = []
    words = 0
    for tensor in tensors:
        if sums and (words >= _WORDS_PER_FOLD or tensor.device != sums[0].device):
            yield _fold(sums)
            sums, words = [], 0
        for part in _sums(tensor):
            sums.append(part)
            words += part.numel()
    if sums:
        yield _fold(sums)


def checksum(tensors: Mapping[str, torch.Tensor]) -> str:
    """Covers every byte, and the tensors' names, shapes, types and devices."""
    # All the work is queued before the first result is waited for.
    folds = list(_folds(tensor for tensor in tensors.values() if tensor.numel()))
    formats = [f"{n} {t.dtype} {t.shape} {t.stride()} {t.device}" for n, t in tensors.items()]
    return digest(formats, [int(fold) for fold in folds])
