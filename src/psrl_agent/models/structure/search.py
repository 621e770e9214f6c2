"""Which inputs each output depends on: a stepwise search by evidence, which keeps the runners-up."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import lapack
from threadpoolctl import threadpool_limits

from gp_control.data.rows import subset
from gp_mdp_envs.checks import Array
from gp_mdp_envs.seeding import Stream, generator
from psrl_agent.models.structure.evidence import FAMILIES, LENGTHSCALE, Evidence, Form, Hypothesis, Inputs

FITTED_ROWS, SCREENED_ROWS = 256, 100
LARGEST_SCREENED, BEAM, MOST_SCREENED = 4, 16, 1500  # inputs of a subset; those grown for each output; and at one size
SCREENING_NOISE = 0.05  # as a share of the signal's variance
STARTS, NEIGHBOURS = 4, 2  # the best by a quick score that are fitted, of the first forms and at each step
HOPELESS = 20.0  # how far a quick score may lie below the best one
SHORT = 1.5  # the logarithm of how much shorter the lengthscales of a second start are
MOST_KEPT, LEAST_KEPT = 6, 0.02  # hypotheses of an output, and the probability of each beside the best

Start = tuple[Form, Array]


def hypotheses(x: Array, targets: Array, *, states: int) -> list[list[Hypothesis]]:
    """For each output, the likeliest first. The first `states` outputs are the next values of x's first columns."""
    rows = subset(np.c_[x, targets], FITTED_ROWS, generator(0, Stream.FIT, len(x)))
    x, targets = x[rows], targets[rows]
    with threadpool_limits(1):  # threads only slow such small matrices down
        inputs = Inputs.of(x)
        outputs = [Evidence(inputs, y, x[:, i] if i < states else None) for i, y in enumerate(targets.T)]
        return [_searched(*each) for each in zip(outputs, _screened(outputs), strict=True)]


def probabilities(found: Sequence[Hypothesis]) -> Array:
    weights = np.exp(np.array([each.score for each in found]) - found[0].score)
    return np.asarray(weights / weights.sum())


def _screened(outputs: Sequence[Evidence]) -> list[list[Form]]:
    """Promising small forms, by a beam search with the usual hyperparameters. One factor then serves all outputs."""
    inputs, rows = outputs[0].inputs, np.linspace(0, len(outputs[0].targets) - 1, SCREENED_ROWS).astype(int)
    rows = np.unique(rows)
    factors = np.exp(
        -0.5 * inputs.squared_gaps[:, rows][:, :, rows] / (LENGTHSCALE * inputs.scales[:, None, None]) ** 2
    )
    changes = np.array([each.residuals(True)[rows] for each in outputs])
    levels = np.array([each.targets[rows] - each.targets.mean() for each in outputs])
    columns, nugget = np.r_[levels, changes].T, SCREENING_NOISE * np.eye(len(rows))
    allowed = np.array([[True, each.state is not None] for each in outputs]).T

    def scores_of(chosen: tuple[int, ...]) -> Array:
        """[means, outputs], with the signal's size at its best."""
        root = lapack.dpotrf((factors[[*chosen]].prod(0) + nugget).T, lower=True, overwrite_a=True)[0]
        squares = np.square(lapack.dtrtrs(root, columns, lower=True)[0]).sum(0).reshape(2, -1)
        scores = -0.5 * len(rows) * np.log(squares + 1e-300) - np.log(root.diagonal()).sum()
        return np.where(allowed, scores + inputs.log_prior(Form(chosen, False)), -np.inf)

    scored: dict[tuple[int, ...], Array] = {}
    grown: list[tuple[int, ...]] = [()]
    for _ in range(min(LARGEST_SCREENED, len(factors))):
        larger = (tuple(sorted({*each, i})) for each in grown for i in range(len(factors)) if i not in each)
        subsets = list(dict.fromkeys(larger))[: max(MOST_SCREENED, len(outputs) * len(factors))]
        scored |= {each: scores_of(each) for each in subsets}
        ranked = np.argsort([-scored[each].max(0) for each in subsets], axis=0)[:BEAM]
        grown = [subsets[i] for i in dict.fromkeys(ranked.ravel().tolist())]
    forms = [Form(each, adds_to_state) for each in scored for adds_to_state in (False, True)]
    best = np.argsort(-np.reshape(list(scored.values()), (len(forms), -1)), axis=0)[: min(STARTS, len(scored))]
    return [[forms[i] for i in each] for each in best.T]


def _searched(evidence: Evidence, screened: Sequence[Form]) -> list[Hypothesis]:
    whole = screened[0]._replace(inputs=tuple(range(len(evidence.inputs.scales))))
    if not np.ptp(evidence.targets):  # a fit would conclude that it is the same everywhere
        return [Hypothesis(whole._replace(adds_to_state=False), evidence.modes(whole), evidence.targets[0], 0.0)]
    found: dict[Form, Hypothesis] = {}

    def fit(starts: Sequence[Start], count: int, to_beat: float = -np.inf) -> None:
        scores = np.array([evidence.quick_score(*each) for each in starts])
        for i in np.argsort(-scores)[:count]:
            if scores[i] > max(scores.max(), to_beat) - HOPELESS:
                new = evidence.fitted(*starts[i])
                found[new.form] = max(new, found.get(new.form, new), key=lambda each: each.score)

    def best() -> Hypothesis:
        return max(found.values(), key=lambda each: each.score)

    fit([(form, evidence.modes(form)) for form in screened if form != whole], STARTS)
    fit([(whole, evidence.modes(whole))], 1)
    pruned = [each for each in _pruned(evidence, found[whole]) if each[0] not in found]
    fit(pruned, NEIGHBOURS, evidence.quick_score(best().form, best().logs))
    # Detail that is finer than the usual lengthscales looks like noise from there.
    form = whole if len(whole.inputs) <= LARGEST_SCREENED else best().form
    fit([(form, evidence.modes(form) - np.r_[np.full(len(form.inputs), SHORT), 0, 0])], 1)
    last = None
    while (present := best()) is not last:
        to_beat = evidence.quick_score(present.form, present.logs)
        fit([each for each in _neighbours(evidence, present) if each[0] not in found], NEIGHBOURS, to_beat)
        fit([each for each in _variants(evidence, present) if each[0] not in found], 1)
        last = present
    ranked = sorted(found.values(), key=lambda each: -each.score)[:MOST_KEPT]
    return [each for each in ranked if each.score > ranked[0].score + np.log(LEAST_KEPT)]


def _pruned(evidence: Evidence, whole: Hypothesis) -> Iterator[Start]:
    """With only the inputs of the shortest lengthscales."""
    order = np.argsort(whole.lengthscales / evidence.inputs.scales).tolist()
    for count in np.unique(np.geomspace(1, len(order), 12).astype(int)):
        yield _with_inputs(evidence, whole, set(order[:count]))


def _neighbours(evidence: Evidence, present: Hypothesis) -> Iterator[Start]:
    """With one input more or less."""
    for i in range(len(evidence.inputs.scales)):
        if inputs := set(present.form.inputs) ^ {i}:
            yield _with_inputs(evidence, present, inputs)


def _variants(evidence: Evidence, present: Hypothesis) -> Iterator[Start]:
    """With the other family, or the other mean."""
    form = present.form
    for family in FAMILIES:
        yield form._replace(family=family), present.logs
    if evidence.state is not None:
        yield form._replace(adds_to_state=not form.adds_to_state), present.logs


def _with_inputs(evidence: Evidence, present: Hypothesis, inputs: set[int]) -> Start:
    """A new input starts with twice the usual lengthscale, at which it does little harm."""
    form = present.form._replace(inputs=tuple(sorted(inputs)))
    logs = np.log(2 * LENGTHSCALE * evidence.inputs.scales)
    logs[[*present.form.inputs]] = present.logs[:-2]
    return form, np.r_[logs[[*form.inputs]], present.logs[-2:]]
