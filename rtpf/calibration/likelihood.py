"""Maximum likelihood and MAP where the noise or the prior is not Gaussian."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration.factor import BOUNDLESS, Factor, triangle
from rtpf.calibration.outliers import find_outliers
from rtpf.calibration.peak import LogDensity, Peak, climb, curvature, guarded
from rtpf.calibration.priors import Prior, shift_information
from rtpf.calibration.problem import Problem
from rtpf.calibration.report import Fit
from rtpf.calibration.sampling import sample
from rtpf.distributions import Distribution


def maximise(
    log_likelihood: LogDensity,
    prior: Prior,
    starts: Sequence[Floats],
    names: tuple[str, ...],
    information: Callable[[Floats], Floats] | None,
) -> Fit:
    """The highest peak above any of `starts`. `information` gives a triangular root of
    Fisher's; with none, the observed stands in."""
    log_likelihood = guarded(log_likelihood)

    def log_posterior(at: Floats) -> float:
        log_prior = float(prior.log_density(at[None])[0]) if prior.known.any() else 0.0
        return log_prior + log_likelihood(at) if log_prior > -np.inf else -np.inf

    peaks = [climb(log_posterior, start) for start in starts if log_posterior(start) > -np.inf]
    if not peaks:
        raise ValueError("the likelihood or the prior is zero at the start, and wherever was tried")
    peak = max(peaks, key=lambda each: log_posterior(each.at))
    mean, cov = peak.at, peak.axes @ peak.axes.T
    if peak.converged and not peak.smooth and not peak.flat.size:
        # At an edge or a kink, curvature says nothing about the error.
        points, weights = sample(log_likelihood, prior, mean, peak.axes, 0, 5000)
        if log_posterior(weights @ points) >= log_posterior(mean) - 1e-9:
            mean = weights @ points  # of a flat top
        cov = (points - mean).T * weights @ (points - mean)
    lengths = np.linalg.norm(peak.axes, axis=1, keepdims=True)
    parts = np.abs(peak.flat) / np.where(lengths > 0, lengths, 1e-300)
    unknown = (parts > 1e-3 * parts.max(axis=0)).any(axis=1)
    cov[unknown, unknown] = np.inf
    if information:
        readings, flat = Factor(information(mean)), list(peak.flat.T)
    else:
        readings = Factor(triangle(_observed(log_likelihood, peak)))
        flat = list(readings.unobserved if peak.smooth else peak.flat.T)
    status = "not converged" if not peak.converged else "unobservable" if flat else "converged"
    return Fit(names, mean, cov, status, flat, readings, prior, log_likelihood, information)


def _observed(log_likelihood: LogDensity, peak: Peak) -> Floats:
    """A root of the likelihood's curvature at the peak."""
    fine, wide = (curvature(log_likelihood, peak.at, peak.axes, step) for step in (0.01, 1.0))
    # Across a kink, only a step that takes in many readings tells their information.
    matrix = fine if peak.smooth or not np.isfinite(wide).all() else wide
    if not np.isfinite(matrix).all():
        return BOUNDLESS * np.eye(len(peak.at))
    values, vectors = np.linalg.eigh(matrix)
    back = np.linalg.inv(np.hstack([peak.axes, peak.flat]))[: len(values)]
    return np.asarray((vectors * np.sqrt(np.where(values > 1e-6, values, 0.0))).T @ back)


def refit(rough: Fit, problem: Problem, noise: Sequence[Distribution], start: Floats) -> Fit:
    """Go on from a fit with Gaussian stand-ins. `noise` is by channel, or empty if Gaussian."""
    prior, means = problem.prior, np.array([part.moments[0] for part in noise])
    log_likelihood, information = rough._log_likelihood, rough._information
    starts = [rough.mean]

    def errors(at: Floats) -> Floats:
        return np.asarray(problem.readings - problem.expect(at) + means).T

    if noise:
        shifts = np.array([shift_information(part) for part in noise])
        sharp = np.isinf(shifts)

        def log_likelihood(at: Floats) -> float:
            return sum(
                float(p.log_density(e).sum()) for p, e in zip(noise, errors(at), strict=True)
            )

        def information(at: Floats) -> Floats:
            slopes = problem.slopes(at, precise=False)[0]
            rows = (slopes[:, ~sharp] * np.sqrt(shifts[~sharp, None])).reshape(-1, len(at))
            edges = BOUNDLESS * slopes[:, sharp].any(axis=(0, 1))
            return triangle(rows, np.diag(edges))

        # Heavy tails give many peaks, and least squares may lie under a poor one.
        starts.append(find_outliers(problem, np.ones(problem.readings.shape), start, True)[1])

    def overshoot(at: Floats, margin: float) -> Floats:
        """How far the errors and the parameters lie outside their distributions' ranges."""
        pairs = list(zip(noise, errors(at), strict=True)) if noise else []
        pairs += [(part, at[[index]]) for index, part in prior.others.items()]
        gaps = []
        for part, values in pairs:
            (low, high), std = ranges[id(part)], part.moments[1]
            gaps.append((values - values.clip(low + margin * std, high - margin * std)) / std)
        return np.concatenate(gaps)

    ranges = {id(part): part.interval(8.0) for part in [*noise, *prior.others.values()]}
    for margin in (1e-2, 1e-4, 1e-7):
        if any(np.isfinite(log_likelihood(s) + prior.log_density(s[None])[0]) for s in starts):
            break
        starts.append(_inside(partial(overshoot, margin=margin), rough.mean))
    best = maximise(
        log_likelihood,
        prior,
        starts,
        rough.names,
        information or (lambda at: rough._readings.upper),
    )
    status = "unobservable" if rough.unobserved else best.status
    open_ = np.isinf(rough.cov.diagonal())
    best.cov[open_, open_] = np.inf
    return replace(
        best,
        status=status,
        unobserved=rough.unobserved or best.unobserved,
        _information=None if problem.linear else information,
        outliers=rough.outliers,
        noise_std=rough.noise_std,
        dof=rough.dof,
    )


def _inside(overshoot: Callable[[Floats], Floats], start: Floats) -> Floats:
    from scipy.optimize import least_squares

    return np.asarray(least_squares(overshoot, start, x_scale="jac", xtol=1e-14, gtol=1e-14).x)
