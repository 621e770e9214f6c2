"""The few operations that NumPy does two or three times faster than torch, on the CPU.

None is a matrix product: NumPy's threads would then compete with torch's, and slow both several times.
"""

import numpy as np
import torch
from torch import Tensor


def new_table(like: Tensor, *shape: int) -> Tensor:
    """Empty. NumPy asks for huge pages, so that filling a large one takes a seventh of the time."""
    return torch.from_numpy(np.empty(shape, like.numpy().dtype)) if like.is_cpu else like.new_empty(shape)


def cos_(angles: Tensor) -> Tensor:
    if angles.requires_grad or not angles.is_cpu or angles.dtype != torch.float32:
        return angles.cos_()
    np.cos(angles.numpy(), out=angles.numpy())
    return angles


def cos_and_sin_(angles: Tensor) -> tuple[Tensor, Tensor]:
    """It may overwrite its argument."""
    if angles.requires_grad:
        return angles.cos(), angles.sin()
    if not angles.is_cpu or angles.dtype != torch.float32:
        return angles.cos(), angles.sin_()
    array = angles.numpy()
    return torch.from_numpy(np.cos(array)), torch.from_numpy(np.sin(array, out=array))


def gather(values: Tensor, indices: Tensor, *, out: Tensor) -> None:
    """Flat indices, which are not checked."""
    if values.is_cpu:
        values.numpy().take(indices.numpy(), out=out.numpy(), mode="wrap")
    else:
        torch.take(values, indices.long(), out=out)


def row_argmax(scores: Tensor) -> Tensor:
    return torch.from_numpy(scores.numpy().argmax(1)) if scores.is_cpu else scores.argmax(1)
