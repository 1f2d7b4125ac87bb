"""Recognises PyTorch's tensors without importing it."""

import sys


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)
