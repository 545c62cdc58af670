"""Least squares, maximum likelihood and MAP, from all the readings at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from rtpf.arrays import Floats
from rtpf.calibration.factor import information_rows, triangle
from rtpf.calibration.gaussian import fit_gaussian
from rtpf.calibration.likelihood import maximise, refit
from rtpf.calibration.named import names_for
from rtpf.calibration.priors import Prior, PriorLike
from rtpf.calibration.problem import Problem
from rtpf.calibration.report import Fit
from rtpf.calibration.weighting import UNIT, Whitener, finite, whitener
from rtpf.distributions import Distribution, Gaussian


class Options(TypedDict, total=False):
    """The noise is one of `noise_std` (deviations), `noise_cov` (variances or matrices) and `noise`
    (a distribution, or one for each channel). With none, its level is estimated. `weights` alone
    are taken as inverse variances up to that level; with noise as well, the fit is by the weights
    and its covariance the sandwich. `prior` is (mean, cov), where an infinite variance means none,
    or distributions, in order or by name. `robust` leaves wild readings out."""

    noise: Distribution | Sequence[Distribution] | None
    noise_std: ArrayLike | None
    noise_cov: ArrayLike | None
    weights: ArrayLike | None
    prior: PriorLike
    robust: bool
    names: Sequence[str] | None


def fit(
    function: Callable[[Floats], ArrayLike],
    readings: ArrayLike,
    start: ArrayLike | Mapping[str, float],
    *,
    jacobian: Callable[[Floats], ArrayLike] | None = None,
    **options: Unpack[Options],
) -> Fit:
    """Fit readings = function(parameters) + noise, for readings of shape (n,) or (n, channels).

    The function gets an array, also if `start` names the parameters. `jacobian` returns the
    readings' shape with one more axis, for the parameters; the default is by differences.
    See `Options` for the rest.
    """
    observed = _readings(readings)
    point, options["names"] = _start(start, options.get("names"))
    with np.errstate(all="ignore"):
        for name, each, shape in (
            ("function", function, observed.shape),
            ("jacobian", jacobian, (*observed.shape, len(point))),
        ):
            if each and (got := finite(each(point.copy()), f"{name}(start)").shape) != shape:
                raise ValueError(f"{name} must return the shape {shape}, not {got}")
        return _fit(function, jacobian, observed, point, False, options)


def fit_linear(regressors: ArrayLike, readings: ArrayLike, **options: Unpack[Options]) -> Fit:
    """Fit readings = regressors @ parameters + noise. See `Options`.

    The shapes are (n, parameters) and (n,), or (n, channels, parameters) and (n, channels).
    """
    observed, rows = _readings(readings), finite(regressors, "regressors")
    if rows.shape == observed.shape == (len(observed),):
        rows = rows[:, None]
    if rows.shape[:-1] != observed.shape or not rows.size:
        raise ValueError(
            f"regressors must have the readings' shape, {observed.shape}, and then an axis for "
            f"the parameters, not {rows.shape}"
        )
    flat, start = rows.reshape(observed.size, -1), np.zeros(rows.shape[-1])
    with np.errstate(all="ignore"):
        return _fit(flat.__matmul__, lambda at: rows, observed, start, True, options)


def fit_likelihood(
    log_likelihood: Callable[[Floats], float],
    start: ArrayLike | Mapping[str, float],
    *,
    prior: PriorLike = None,
    information: Callable[[Floats], ArrayLike] | None = None,
) -> Fit:
    """Maximise the log-likelihood of all the readings, a function of the parameters' array.

    It may be minus infinity or NaN where the parameters are impossible. `information` gives the
    expected Fisher information; the default is the observed, the curvature at the fit.
    """
    point, names = _start(start, None)
    known, size = Prior(prior, names, len(point)), len(point)

    def expected(at: Floats) -> Floats:
        assert information
        matrix = np.asarray(information(at), dtype=float).reshape(size, size)
        return triangle(information_rows(matrix))

    with np.errstate(all="ignore"):
        if finite(log_likelihood(point.copy()), "log_likelihood(start)").shape:
            raise ValueError("log_likelihood must return one number, the sum over the readings")
        starts = [point, np.where(known.known, known.mean, point)][: 1 + int(known.known.any())]
        return maximise(log_likelihood, known, starts, names, expected if information else None)


def _start(
    start: ArrayLike | Mapping[str, float], names: Sequence[str] | None
) -> tuple[Floats, tuple[str, ...]]:
    if isinstance(start, Mapping):
        return _start(list(start.values()), list(start))
    point = np.array(finite(start, "start"), ndmin=1)
    if point.ndim > 1 or not point.size:
        raise ValueError(f"start must be a number for each parameter, not of shape {point.shape}")
    return point, names_for(names, len(point))


def _readings(readings: ArrayLike) -> Floats:
    observed = finite(readings, "readings")
    if observed.ndim not in (1, 2) or not observed.size:
        raise ValueError(f"readings must be of shape (n,) or (n, channels), not {observed.shape}")
    return observed


def _noise(options: Options, shape: tuple[int, ...]) -> tuple[Whitener | None, list[Distribution]]:
    """The Gaussian noise or its stand-in, and each channel's distribution if they were given."""
    noise, std, cov = options.get("noise"), options.get("noise_std"), options.get("noise_cov")
    if sum(each is not None for each in (noise, std, cov)) > 1:
        raise ValueError("give only one of noise, noise_std and noise_cov")
    if std is not None:
        return whitener(std, "noise_std", shape), []
    if noise is None:
        return None if cov is None else whitener(cov, "noise_cov", shape), []
    channels = shape[1] if len(shape) > 1 else 1
    parts = list(noise) if isinstance(noise, Sequence) else [noise] * channels
    if len(parts) != channels or not all(isinstance(part, Distribution) for part in parts):
        raise ValueError(
            f"noise must be a distribution, or a list of {channels}; give deviations as "
            "noise_std, and variances or matrices as noise_cov"
        )
    return whitener([[part.moments[1] for part in parts]], "noise_std", shape), parts


def _fit(
    function: Callable[[Floats], ArrayLike],
    jacobian: Callable[[Floats], ArrayLike] | None,
    observed: Floats,
    start: Floats,
    linear: bool,
    options: Options,
) -> Fit:
    if unknown := set(options) - set(Options.__annotations__):
        raise TypeError(f"unknown options {sorted(unknown)}: use {list(Options.__annotations__)}")
    names, weights = names_for(options.get("names"), len(start)), options.get("weights")
    prior = Prior(options.get("prior"), names, len(start))
    noise, parts = _noise(options, observed.shape)
    whiten = (noise or UNIT) if weights is None else whitener(weights, "weights", observed.shape)
    centred = observed.reshape(len(observed), -1) - ([part.moments[0] for part in parts] or 0.0)
    problem = Problem(function, jacobian, centred, whiten, prior, linear)
    robust, shaped = options.get("robust", False), any(type(p) is not Gaussian for p in parts)
    if shaped and (robust or weights is not None):
        raise ValueError("noise that is not Gaussian sets the weights itself: drop weights, robust")
    result = fit_gaussian(problem, noise, start, names, robust)
    if shaped or prior.others:
        result = refit(result, problem, parts if shaped else [], start)
    result.residuals = observed - problem.expect(result.mean).reshape(observed.shape)
    if observed.ndim == 1:
        result.noise_std = float(np.ravel(result.noise_std)[0])
    return result
