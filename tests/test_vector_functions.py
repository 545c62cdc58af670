"""Each function that kernels can hold, against NumPy and SciPy, on several processors."""

import itertools

import llvmlite.binding as llvm
import numpy as np
import pytest
from scipy import special

from rtpf.duals import Dual
from rtpf.vector import elementary, elementwise, machine
from rtpf.vector.emitter import Loop, assemble
from rtpf.vector.functions import _BITWISE, _LOWERED
from rtpf.vector.values import cast, row

SPECIAL = [special.erf, special.erfc, special.ndtr, special.expit, special.log_expit, special.xlogy]
FUNCTIONS = [f for f in _LOWERED if isinstance(f, np.ufunc) and f not in _BITWISE] + SPECIAL
# Where an exponential amplifies the rounding of its argument, errors grow with the result's log.
AMPLIFIED = {np.power, np.float_power, special.erfc, special.ndtr}
ULPS = {special.erf: 40, special.erfc: 40, special.ndtr: 40}
EXACT = {np.remainder, np.fmod, np.floor, np.ceil, np.rint, np.trunc, np.sqrt, np.sign}
EITHER_ZERO = {np.maximum, np.minimum, np.fmax, np.fmin}  # NumPy's own loops differ on that
EDGES = [0, 5e-324, 1e-310, 1e-200, 1e-17, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, np.pi / 2, np.pi, 27, 708.5]
EDGES += [710, 720, 746, 1030, 1e7, 1e9, 2.0**53, 1e22, 1e200, 1.7e308, np.inf]
EDGES = np.array([*EDGES, *-np.array(EDGES), np.nan])
PROCESSORS = {"haswell": "+avx2,+fma", "x86-64": "+sse2"}


@pytest.fixture(params=["host", *PROCESSORS])
def processor(request, monkeypatch):
    if request.param != "host":
        features = PROCESSORS[request.param]
        if not all(machine._FEATURES.get(name[1:]) for name in features.split(",")):
            pytest.skip("this processor cannot run that one's code")
        monkeypatch.setattr(machine, "_TARGET", (machine._TARGET[0], request.param, features))
        monkeypatch.setattr(elementwise, "REGISTER", 4)


def arguments(count):
    rng, n = np.random.default_rng(0), 4000
    sizes = [0.3, 1, 30, 10 ** rng.uniform(-8, 8, n), 10 ** rng.uniform(-300, 300, n)]
    ordinary = np.hstack([rng.normal(size=(count, n)) * size for size in sizes])
    tenths = rng.integers(-50, 50, (count, n)) / 10
    return np.hstack([ordinary, tenths, np.array(list(itertools.product(EDGES, repeat=count))).T])


def faults(function):
    given = arguments(function.nin)
    own = elementwise.Elementwise(function, function.nin)(given)
    with np.errstate(all="ignore"):
        real = function(*given).astype(float)
        size = np.abs(real)
        if function in (np.logaddexp, np.logaddexp2):  # a sum that can cancel
            size = np.maximum(size, np.minimum(np.abs(given).max(axis=0), 1))
        allowed = np.spacing(size) * (0 if function in EXACT else ULPS.get(function, 6))
        if function in AMPLIFIED:
            allowed *= 1 + np.abs(np.log(size + 5e-324)) / 2
        if function in SPECIAL:  # SciPy gives zero for some subnormal results
            allowed += 1e-307
        close = (own == real) | (np.abs(own - real) <= allowed)
    if function not in EITHER_ZERO:
        close &= np.signbit(own) == np.signbit(real)
    wrong = ~(close | np.isnan(own) & np.isnan(real))
    return np.vstack([given, own, real]).T[wrong][-4:].tolist()


def test_every_function_is_within_a_few_ulps_and_right_at_special_values(processor):
    assert {f.__name__: found for f in FUNCTIONS if (found := faults(f))} == {}


def test_normal_quantiles(processor):
    tails = 2.0 ** -np.arange(2, 54)
    u = np.concatenate([np.random.default_rng(0).random(10_000), tails, 1 - tails])
    own = elementwise.Elementwise(elementary.normal_quantile, 1)([u])
    np.testing.assert_allclose(own, special.ndtri(u), rtol=1e-11)


def test_sines_and_cosines_never_pass_one(processor):
    """Or arccos(cos(x)) and sqrt(1 - sin(x)**2) would be NaN."""
    near = np.arange(-8, 9)[:, None] * np.pi / 2 + np.linspace(-1e-7, 1e-7, 20_001)
    for function in (np.sin, np.cos):
        assert np.abs(elementwise.Elementwise(function, 1)([near])).max() == 1


@pytest.mark.parametrize(
    ("function", "given", "exact"),
    [
        (np.log2, 2.0 ** np.arange(-60, 60), np.arange(-60, 60)),
        (np.exp2, np.arange(-60, 60), 2.0 ** np.arange(-60, 60)),
        (np.log10, [float(f"1e{n}") for n in range(-30, 30)], np.arange(-30, 30)),
        (np.cbrt, np.arange(-20, 20) ** 3, np.arange(-20, 20)),
        (np.cos, [0], [1]),
        (np.cosh, [0], [1]),
    ],
)
def test_whole_results_are_exact(function, given, exact):
    np.testing.assert_array_equal(elementwise.Elementwise(function, 1)([given]), exact)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_derivatives_match_differences(function):
    given = np.random.default_rng(1).uniform(-2.9, 2.9, (function.nin, 200))
    if function.nin == 1:
        given[0, 0] = 0.0  # where linearising at a mean often lands
    for index, step in enumerate(1e-6 * np.eye(function.nin)[:, :, None]):
        with np.errstate(all="ignore"):
            low, middle, high = (function(*given + k * step).astype(float) for k in (-1, 0, 1))
            smooth = np.abs(low - 2 * middle + high) < 1e-9
            traced = function(*(Dual(x, {i: 1.0}) for i, x in enumerate(given)))
            slope = getattr(traced, "partials", {}).get(index, 0.0) + np.zeros(200)
            real = (high - low) / 2e-6
        smooth &= np.abs(real) < 1e3
        np.testing.assert_allclose(slope[smooth], real[smooth], rtol=1e-4, atol=1e-6)


def test_code_is_emitted_for_arm(monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    monkeypatch.setattr(machine, "_TARGET", ("aarch64-unknown-linux-gnu", "generic", "+neon"))
    results = [cast(f(*map(row, range(f.nin)))) for f in FUNCTIONS]
    stores = [(row(index), result) for index, result in enumerate(results)]
    loop = Loop(8, stores, [(0, row(0), row(1))], [(1, row(0))])
    code = machine._translate(assemble([loop])[0])
    assert (code[:4], code[18]) == (b"\x7fELF", 183)
