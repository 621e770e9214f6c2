"""TorchRL's PILCO on the cart-pole of few_trials.py. It needs `pip install torchrl`.

The model, the controller and the cost are TorchRL's. As in the original PILCO, and unlike TorchRL's example, the
controller and the cost are given the angle's sine and cosine, and the controller is optimised by L-BFGS.
"""

import time
import warnings

import numpy as np
import pandas as pd
import rigs
import torch
from resumable import parser_for, results_of

BASES, TYPICAL = 30, torch.tensor([1.0, 3.0, 6.0, 1.0, 1.0], dtype=torch.float64)  # x, its rate, θ's rate, sin, cos


def with_sines(mean, covariance):
    """For a Gaussian state: the moments of (x, ẋ, θ̇, sin θ, cos θ), and their mean slopes by the state [4, 5]."""
    angle, variance = mean[2], covariance[2, 2]
    turned = torch.stack([angle.sin(), angle.cos()])
    sines, eye = (-variance / 2).exp() * turned, torch.eye(4, dtype=mean.dtype)
    slopes = torch.cat([eye[:, [0, 1, 3]], eye[:, 2:3] * torch.stack([sines[1], -sines[0]])], 1)
    sin, cos = (-2 * variance).exp() * torch.stack([(2 * angle).sin(), (2 * angle).cos()])
    joint = slopes.T @ covariance @ slopes
    joint[3:, 3:] = torch.stack([1 - cos, sin, sin, 1 + cos]).view(2, 2) / 2 - sines.outer(sines)
    return torch.cat([mean[[0, 1, 3]], sines]), joint, slopes


def steered(controller, mean, covariance):
    """The force's mean and variance, and its mean slopes by the state."""
    centre, joint, slopes = with_sines(mean, covariance)
    force, variance, cross = controller(centre / TYPICAL, joint / TYPICAL.outer(TYPICAL))
    return force, variance, slopes / TYPICAL @ cross


def improve(controller, rig, log, iterations: int) -> None:
    from tensordict import TensorDict
    from torchrl.modules.models import GPWorldModel
    from torchrl.objectives import ExponentialQuadraticCost

    states, forces, reached = (torch.tensor(np.array(each)) for each in zip(*log, strict=True))
    # The model's moments are right only where each coordinate's change has unit variance.
    unit, push = (reached - states).std(0), forces.std()
    square, model = unit.outer(unit), GPWorldModel(4, 1)
    data = {"observation": states / unit, "action": forces / push, "next": {"observation": reached / unit}}
    model.fit(TensorDict(data, len(states)))
    tip = torch.tensor([[1, 0, 0, rig.length, 0], [0, 0, 0, 0, rig.length]], dtype=torch.float64) / rig.width
    cost = ExponentialQuadraticCost(target=torch.tensor([0.0, -rig.length / rig.width], dtype=torch.float64))
    optimiser = torch.optim.LBFGS(controller.parameters(), max_iter=iterations, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        mean, covariance, total = torch.zeros_like(unit), 0.01 * torch.eye(4).double(), 0
        try:
            for _ in range(rig.horizon):
                force, variance, cross = steered(controller, mean, covariance)
                action = {
                    "mean": force / push,
                    "var": variance / push**2,
                    "cross_covariance": unit[:, None] * cross / push,
                }
                given = TensorDict({"observation": {"mean": mean / unit, "var": covariance / square}, "action": action})
                after = model.uncertain_forward(given)["next", "observation"]
                mean, covariance = after["mean"] * unit, after["var"] * square
                centre, joint, _ = with_sines(mean, covariance)
                total += cost(TensorDict({"observation": {"mean": tip @ centre, "var": tip @ joint @ tip.T}}))[
                    "loss_cost"
                ]
        except torch.linalg.LinAlgError:
            total = torch.tensor(np.nan)
        if not total.isfinite():  # the line search then steps back
            return torch.tensor(2.0 * rig.horizon)
        total.backward()
        return total

    optimiser.step(loss)


def run(seed: int, trials: int, iterations: int) -> list[dict]:
    from torchrl.modules.models import RBFController

    warnings.simplefilter("ignore")
    torch.manual_seed(seed)
    rig, rng, log, rows = rigs.CartPole(), np.random.default_rng(seed), [], []
    controller = RBFController(5, 1, max_action=10.0, n_basis=BASES).double()
    for trial in range(trials):
        start = time.process_time()
        if trial:
            improve(controller, rig, log, iterations)
        state, total = rig.reset(seed=int(rng.integers(2**32)))[0], 0.0
        for _ in range(rig.horizon):
            planned = steered(controller, torch.tensor(state), torch.zeros(4, 4).double())[0].detach().numpy()
            force = planned if trial else rng.uniform(-10, 10, 1)
            reached, reward, *_ = rig.step(force)
            log.append((state, force, reached))
            state, total = reached, total + reward
        seconds = time.process_time() - start
        rows.append({"trial": trial + 1, "seconds": seconds, "return": total, "succeeded": rig.succeeded(trial)})
    return rows


def main() -> None:
    parser = parser_for(__doc__, "pilco", seeds=3)
    parser.add_argument("--first-seed", type=int, default=0, help="tune from 1000")
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--iterations", type=int, default=75)
    options = parser.parse_args()
    calls = [(options.first_seed + seed, options.trials, options.iterations) for seed in range(options.seeds)]
    rows = pd.DataFrame([row for rows in results_of(run, calls, options) for row in rows])
    print(rows.groupby("trial").mean().round(2).to_string())


if __name__ == "__main__":
    main()
