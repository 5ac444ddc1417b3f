"""Test whether slices contribute less to AP than the rest, with images as the sampling unit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.special import stdtr

from detection_eval._utils.arrays import Bools, Floats, Ints
from detection_eval._utils.progress import track_progress
from detection_eval.evaluation.result import Result

from .influence import compute_excess_losses, compute_influence

# Contributions are of order 1, so a smaller variance is rounding error.
_MIN_VARIANCE = 1e-12


class Observations(NamedTuple):
    """One row per evaluated object, then one per image for its false positives."""

    image: Ints
    stratum: Ints
    """Rows are compared only within a stratum: a class, or the rows of the images."""
    contribution: Floats


class Contrast(NamedTuple):
    """The comparison of a slice with the rest."""

    z_score: float
    """The evidence that the slice contributes less, in units that are comparable between slices."""
    p_value: float
    """One-sided, and not adjusted for multiple testing."""


def build_observations(result: Result) -> Observations:
    ground_truth, _, matches = result.evidence
    gains, losses = compute_influence(result)
    is_evaluated, images = matches.is_object_evaluated, np.arange(len(losses))
    return Observations(
        np.append(ground_truth.image[is_evaluated], images),
        np.append(ground_truth.label[is_evaluated], np.full_like(images, len(result.classes))),
        np.append(gains[is_evaluated], -compute_excess_losses(result, losses)),
    )


class StratifiedTest:
    """A score test of slice membership, with fixed effects of strata and errors clustered by image.

    Each of `conditions`, a row mask, splits the strata, which removes that slice's own effect.
    """

    def __init__(self, observations: Observations, conditions: Sequence[Bools] = ()) -> None:
        self.image, strata, contribution = observations
        for mask in conditions:
            strata = np.unique(2 * strata + mask, return_inverse=True)[1]
        row_counts = np.maximum(np.bincount(strata), 1)
        residuals = contribution - (np.bincount(strata, contribution) / row_counts).take(strata)
        # Variances are pooled over the unsplit strata, since the parts can be small.
        unsplit = observations.stratum
        variances = np.bincount(unsplit, residuals**2) / np.maximum(np.bincount(unsplit) - 1, 1)
        self.deviations = np.sqrt(variances).take(unsplit)
        # The correlation of two rows of one image, by the method of moments.
        observed, maximum = map(self._sum_cross_products, (residuals, self.deviations))
        self.correlation = min(max(observed / max(maximum, _MIN_VARIANCE), 0.0), 1.0)
        # Dividing by the design effect keeps one crowded image from dominating a small slice.
        self.weights = 1 / (1 + self.correlation * (np.bincount(self.image).take(self.image) - 1))
        self.strata, self.total_weights = strata, np.bincount(strata, self.weights).take(strata)
        self.residuals = self._center(contribution)

    def compare_slice(self, mask: Bools) -> Contrast:
        """Compare the rows in `mask` with the other rows of their strata."""
        membership = self._center(mask)
        coefficients = self.weights * membership
        scaled = coefficients * self.deviations
        independent, correlated = self._sum_by_image(scaled**2), self._sum_by_image(scaled) ** 2
        variances = independent + self.correlation * (correlated - independent)
        if (pooled_variance := float(variances.sum())) < _MIN_VARIANCE:
            return Contrast(0.0, 1.0)
        losses = -self._sum_by_image(coefficients * self.residuals)
        leverages = self._sum_by_image(coefficients * membership)
        loss = float(losses.sum())
        # Satterthwaite's approximation: the effective number of images, minus 1.
        freedom = pooled_variance**2 / float(variances @ variances) - 1
        if freedom < 1:
            return Contrast(0.0, 1.0)
        errors = losses - leverages * (loss / float(leverages.sum()))
        slice_variance = float(errors @ errors) * (freedom + 1) / freedom
        # The pooled variance is too low for a noisier slice or rare large losses, and the slice's
        # own is too low if its few images all fail. The larger is conservative for either skew.
        statistic = loss / max(pooled_variance, slice_variance) ** 0.5
        return Contrast(loss / pooled_variance**0.5, float(stdtr(freedom, -statistic)))

    def _center(self, values: Floats | Bools) -> Floats:
        sums = np.bincount(self.strata, self.weights * values)
        centered: Floats = values - sums.take(self.strata) / self.total_weights
        return centered

    def _sum_by_image(self, values: Floats) -> Floats:
        sums: Floats = np.bincount(self.image, values).astype(np.float64, copy=False)
        return sums

    def _sum_cross_products(self, values: Floats) -> float:
        sums = self._sum_by_image(values)
        return float(sums @ sums - values @ values)


def select_weak_slices[Candidate](
    observations: Observations,
    candidates: Sequence[Candidate],
    build_mask: Callable[[Candidate], Bools],
    significance: float,
) -> list[tuple[Candidate, float]]:
    """Return the weak candidates that no other explains, with their adjusted p-values.

    Bonferroni's correction bounds the probability of any false discovery by `significance`.
    """

    def find_significant(indices: Sequence[int], given: Sequence[int]) -> dict[int, Contrast]:
        test = StratifiedTest(observations, [build_mask(candidates[index]) for index in given])
        contrasts = {
            index: test.compare_slice(build_mask(candidates[index]))
            for index in track_progress(indices, "Testing slices", len(indices))
        }
        max_p_value = significance / max(len(candidates), 1)
        return {index: each for index, each in contrasts.items() if each.p_value <= max_p_value}

    remaining = significant = find_significant(range(len(candidates)), [])
    # Stepwise selection: a weak slice makes its subsets and supersets significant too.
    selected: list[int] = []
    while remaining:
        selected.append(max(remaining, key=lambda index: remaining[index].z_score))
        remaining = find_significant(list(significant), selected)
    for index in selected.copy():
        if not find_significant([index], [other for other in selected if other != index]):
            selected.remove(index)
    return [(candidates[index], significant[index].p_value * len(candidates)) for index in selected]
