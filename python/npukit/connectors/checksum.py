"""A checksum of tensors that is computed on their devices, to tell whether they have changed.

It is built to notice accidents, and is too weak to stand for weights in a key.
"""

from collections.abc import Iterator, Mapping

import torch

from npukit.connectors.keys import digest

# A tensor is cut into a table of 64-bit words, whose rows and columns are summed. No two words
# share both, so any swap shows. A prime width lines up with no tensor's own rows.
_WIDTH = 2039
_BAND_ROWS = 31  # A CPU prefetches only about 32 rows at a time.
_BANDS_PER_SUM = 31  # Changes to the same column can cancel only this near to one another.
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
    bands, last_rows = divmod(rows, _BAND_ROWS)
    if last_rows:
        yield table[-last_rows:].sum(0)
        yield table[-last_rows:].sum(1)
    if not bands:
        return
    row_sums, columns = _sum_both_ways(table[: rows - last_rows].view(bands, _BAND_ROWS, _WIDTH))
    yield row_sums.view(-1)
    groups, last_bands = divmod(bands, _BANDS_PER_SUM)
    if last_bands:
        yield columns[-last_bands:].sum(0)
    if groups:
        yield columns[: bands - last_bands].view(groups, _BANDS_PER_SUM, _WIDTH).sum(1).view(-1)


def _sum_both_ways(bands: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The sums of each band's rows, and of its columns."""
    if bands.device.type != "cpu":
        return bands.sum(2), bands.sum(1)
    # The second sum finds a small piece still in the cache, so memory is read only once.
    pieces = bands.split(2 * torch.get_num_threads())
    rows, columns = zip(*((piece.sum(2), piece.sum(1)) for piece in pieces), strict=True)
    return torch.cat(rows), torch.cat(columns)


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
