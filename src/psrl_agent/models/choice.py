"""Our own models. They enter an agent as a user's does: `model(task)` is the posterior before any data."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gp_mdp_envs.mdp.task import Task
from psrl_agent.models.gp.around_mean import AroundMean
from psrl_agent.models.gp.auto import AutoPosterior
from psrl_agent.models.gp.base import GP
from psrl_agent.models.gp.blocks import BlockPosterior
from psrl_agent.models.gp.exact import ExactPosterior
from psrl_agent.models.gp.local.posterior import LocalPosterior
from psrl_agent.models.gp.sparse import SparsePosterior
from psrl_agent.models.posterior import GPPosterior

POSTERIORS: dict[str, Callable[[GP], GPPosterior]] = {
    "auto": AutoPosterior,
    "exact": ExactPosterior,
    "sparse": SparsePosterior,
    "local": LocalPosterior,
}


@dataclass(frozen=True, kw_only=True)
class GPModel:
    posterior: str = "auto"
    sampler: str = "auto"
    features: int | None = None
    device: str = "cpu"

    def __call__(self, task: Task) -> GPPosterior:
        return self.under(GP.of(task))

    def under(self, gp: GP) -> GPPosterior:
        if (blocks := gp.prior.blocks) > 1:
            sizes: Any = {"input_dim": gp.input_dim // blocks, "output_dim": gp.output_dim // blocks}
            return BlockPosterior(
                tuple(self.under(dataclasses.replace(gp, prior=gp.prior.of_block, **sizes)) for _ in range(blocks))
            )
        if callable(gp.prior.mean):
            return AroundMean(gp.prior_mean(), self.under(dataclasses.replace(gp, prior=gp.prior.of_error)))
        gp = dataclasses.replace(gp, device=self.device, frequencies=self.features or gp.frequencies)
        if self.sampler == "botorch":
            from psrl_agent.models.gp.botorch_paths import BoTorchPosterior  # BoTorch is slow to import

            return BoTorchPosterior(gp)
        return POSTERIORS[self.posterior](gp)
