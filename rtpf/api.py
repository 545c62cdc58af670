"""The names that `rtpf` offers."""

from rtpf.calibration.batch import fit, fit_likelihood, fit_linear
from rtpf.calibration.calibrator import Calibrator
from rtpf.calibration.recursive import RecursiveMAP
from rtpf.calibration.report import Fit
from rtpf.calibration.result import Calibration
from rtpf.custom import Custom
from rtpf.distributions import Gamma, Gaussian, Mixture, StudentT, Uniform
from rtpf.errors import ModelError, Refused
from rtpf.estimate import Estimate, Health
from rtpf.filter import ParticleFilter
from rtpf.grid import Grid
from rtpf.model import Model, State
from rtpf.motion import Input, Motion, Transition
from rtpf.orientation import Orientation
from rtpf.orientation_sensor import OrientationSensor
from rtpf.rules import (
    KLD,
    AsymptoticNormal,
    CorrectedKLD,
    DensityQuality,
    EffectiveSize,
    Entropy,
    Fixed,
    Gradual,
    LikelihoodSum,
    Localisation,
    Rule,
    UntilDeadline,
)
from rtpf.sensors import Likelihood, Sensor

__all__ = [
    "KLD",
    "AsymptoticNormal",
    "Calibration",
    "Calibrator",
    "CorrectedKLD",
    "Custom",
    "DensityQuality",
    "EffectiveSize",
    "Entropy",
    "Estimate",
    "Fit",
    "Fixed",
    "Gamma",
    "Gaussian",
    "Gradual",
    "Grid",
    "Health",
    "Input",
    "Likelihood",
    "LikelihoodSum",
    "Localisation",
    "Mixture",
    "Model",
    "ModelError",
    "Motion",
    "Orientation",
    "OrientationSensor",
    "ParticleFilter",
    "RecursiveMAP",
    "Refused",
    "Rule",
    "Sensor",
    "State",
    "StudentT",
    "Transition",
    "Uniform",
    "UntilDeadline",
    "fit",
    "fit_likelihood",
    "fit_linear",
]
