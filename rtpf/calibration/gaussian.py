"""A batch fit with Gaussian noise, and its covariance (Bar-Shalom et al. 2001)."""

from __future__ import annotations

import numpy as np

from rtpf.arrays import Floats
from rtpf.calibration.factor import Factor, triangle
from rtpf.calibration.levels import Levelled, solve_with_levels
from rtpf.calibration.outliers import find_outliers
from rtpf.calibration.problem import Problem
from rtpf.calibration.report import Fit
from rtpf.calibration.weighting import Whitener


def fit_gaussian(
    problem: Problem, noise: Whitener | None, start: Floats, names: tuple[str, ...], robust: bool
) -> Fit:
    """With no `noise`, the problem's weights are inverse variances up to an unknown level."""
    shape, size, prior = problem.readings.shape, len(start), problem.prior
    used, outliers = problem.whiten.counted(shape), np.zeros(shape[0], dtype=bool)
    if robust:
        if problem.whiten.across or (noise and noise.across):
            raise ValueError("robust needs independent readings, not a matrix across them")
        outliers, start = find_outliers(problem, used, start, noise is problem.whiten)
        used[outliers] = 0.0
    if noise is None:
        solution, level, dof = solve_with_levels(problem, used, start, True)
    else:
        solution, level, dof = Levelled(problem.solve(used, start, True), np.ones(shape[1]), np.inf)
    sandwich = noise is not None and noise is not problem.whiten
    true, scale = noise or problem.whiten, ~outliers[:, None] / level

    def informative(slopes: Floats) -> Floats:
        return (true(slopes) * scale[:, :, None]).reshape(-1, size)

    def information(at: Floats) -> Floats:
        return triangle(informative(problem.slopes(at, precise=False)[0]))

    def log_likelihood(at: Floats) -> float:
        residuals = true(problem.readings - problem.expect(at)) * scale
        squares = float(np.vdot(residuals, residuals))
        # An unknown level is integrated out, which leaves Student's t.
        return -0.5 * (squares if noise else used.sum() * float(np.log(squares)))

    alone, cov = solution.factor, solution.factor.cov()
    if sandwich or prior.known.any():
        alone = Factor(triangle(informative(solution.slopes)), solution.error)
    if dof and np.ptp(level):
        cov += _doubt_in_weights(true(solution.slopes) * scale[:, :, None], solution.factor, dof)
    if noise and sandwich:
        weighted = problem.whiten(solution.slopes) * used[:, :, None]
        spread = noise.inverted().transposed()(problem.whiten.transposed()(weighted))
        middle = triangle(spread.reshape(-1, size), prior.rows)
        root = middle @ solution.factor.root @ solution.factor.root.T
        cov = np.where(np.isinf(cov), np.inf, root.T @ root)
    unobserved = list(solution.factor.unobserved if np.isinf(cov).any() else alone.unobserved)
    status = "unobservable" if unobserved else "converged"
    if not solution.converged:
        status = "not converged"
    if not dof:  # nothing is left over to tell the noise by
        status = "unobservable" if unobserved else "too few readings"
        cov = Factor(triangle(prior.rows)).cov()
        alone, level = Factor(np.zeros((size, size))), level * np.inf
    return Fit(
        names,
        solution.mean,
        cov,
        status,
        unobserved,
        alone,
        prior,
        log_likelihood,
        None if problem.linear else information,
        outliers=outliers,
        noise_std=level * (noise.deviations() if noise else 1.0),
        dof=dof,
    )


def _doubt_in_weights(slopes: Floats, factor: Factor, dof: float) -> Floats:
    """What estimated levels add where channels share parameters (Kenward and Roger 1997)."""
    rows = (slopes @ factor.root).swapaxes(0, 1)
    shares = rows.swapaxes(1, 2) @ rows
    return np.asarray(
        4 / dof * factor.root @ (shares - shares @ shares).sum(axis=0) @ factor.root.T
    )
