"""The eight claims, in order."""

from psrl_agent.theory.claim import Claim
from psrl_agent.theory.claims import gain, main_bound, open_ends, optimism, rates, states, suprema

CLAIMS: tuple[Claim, ...] = (
    gain.CLAIM,
    suprema.CLAIM,
    states.CLAIM,
    optimism.OPTIMISM,
    optimism.SIMULATION,
    main_bound.CLAIM,
    rates.CLAIM,
    open_ends.CLAIM,
)
