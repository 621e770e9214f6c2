"""A Cholesky factor that grows by rows."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

PANEL_ROWS = 128


@dataclass(frozen=True)
class Cholesky:
    """Lower triangular L, kept as panels of rows. A longer factor shares the full panels: they are not copied.

    A panel is the pair (the columns left of its diagonal block, that block).
    """

    panels: tuple[tuple[Tensor, Tensor], ...] = ()

    def extended(self, cross: Tensor, corner: Tensor) -> "Cholesky":
        """The factor of [[LLᵀ, cross], [crossᵀ, corner]], in O(n²m) for m new rows."""
        left = self.solve_lower(cross).T
        rows = torch.cat([left, torch.linalg.cholesky(corner - left @ left.T)], 1)
        panels, start = self.panels, len(cross)
        if panels and (room := PANEL_ROWS - len(panels[-1][1])):
            (old_left, old_block), first, rows = panels[-1], rows[:room], rows[room:]
            split, start = old_left.shape[1], start + len(first)
            block = torch.cat([torch.nn.functional.pad(old_block, (0, len(first))), first[:, split:start]])
            panels = (*panels[:-1], (torch.cat([old_left, first[:, :split]]), block))
        for block in rows.split(PANEL_ROWS) if len(rows) else ():
            stop = start + len(block)
            panels += ((block[:, :start].contiguous(), block[:, start:stop].contiguous()),)
            start = stop
        return Cholesky(panels)

    def solve_lower(self, b: Tensor) -> Tensor:
        """L⁻¹b."""
        if b.requires_grad:
            return _SolveLower.apply(b, self)
        result = b.T.clone(memory_format=torch.contiguous_format)  # as rows, which multiply faster
        for left, block in self.panels:
            start, stop = left.shape[1], left.shape[1] + len(block)
            remainder = result[:, start:stop] - result[:, :start] @ left.T
            result[:, start:stop] = torch.linalg.solve_triangular(block, remainder.T, upper=False).T
        return result.T

    def solve_upper(self, b: Tensor) -> Tensor:
        """L⁻ᵀb."""
        result = b.T.clone(memory_format=torch.contiguous_format)
        for left, block in reversed(self.panels):
            start, stop = left.shape[1], left.shape[1] + len(block)
            part = torch.linalg.solve_triangular(block, result[:, start:stop], upper=False, left=False)
            result[:, start:stop] = part
            result[:, :start] -= part @ left
        return result.T

    def solve(self, b: Tensor) -> Tensor:
        """(LLᵀ)⁻¹b."""
        return self.solve_upper(self.solve_lower(b))

    def diagonal(self) -> Tensor:
        return torch.cat([block.diagonal() for _, block in self.panels] or [torch.zeros(0)])

    def dense(self) -> Tensor:
        size = sum(len(block) for _, block in self.panels)
        rows = [torch.cat(panel, 1) for panel in self.panels]
        return torch.cat([torch.nn.functional.pad(row, (0, size - row.shape[1])) for row in rows])


class _Context(Protocol):
    factor: Cholesky


class _SolveLower(torch.autograd.Function):
    """The solves work in place, so their gradient is stated instead of traced."""

    @staticmethod
    def forward(context: _Context, b: Tensor, factor: Cholesky) -> Tensor:
        context.factor = factor
        return factor.solve_lower(b.detach())

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: _Context, gradient: Tensor) -> tuple[Tensor, None]:
        return context.factor.solve_upper(gradient), None
