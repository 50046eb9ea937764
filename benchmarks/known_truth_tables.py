"""Tables drawn from generalised linear models, so that their truth is known.

A kind says how y depends on a linear predictor, and a design says how that predictor
depends on X.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.random import Generator
from torch import Tensor
from torch.distributions import NegativeBinomial, Normal, Poisson
from torch.nn.functional import logsigmoid
from torch.special import log_ndtr, ndtr

N_TEST = 20_000


class Law(NamedTuple):
    """What settles each row's distribution. The true ``log_scale`` is always 0."""

    predictor: Tensor
    exposure: Tensor
    log_scale: Tensor

    @property
    def scale(self) -> Tensor:
        return self.log_scale.exp()


class Kind(ABC):
    """A family of y, its true intercept, and the options that tell our estimators."""

    def __init__(self, intercept: float, **options: object) -> None:
        self.intercept, self.options = intercept, options

    @abstractmethod
    def draw(
        self, rng: Generator, predictor: np.ndarray, exposure: np.ndarray
    ) -> np.ndarray:
        """Draw each row's y from the truth."""

    @abstractmethod
    def log_prob(self, y: Tensor, law: Law) -> Tensor:
        """Return each row's log-likelihood."""

    @abstractmethod
    def mean(self, law: Law) -> Tensor:
        """Return what each row is expected to add to the total."""


class Gaussian(Kind):
    def draw(self, rng: Generator, predictor: np.ndarray, _: np.ndarray) -> np.ndarray:
        return rng.normal(predictor)

    def log_prob(self, y: Tensor, law: Law) -> Tensor:
        return Normal(law.predictor, law.scale).log_prob(y)

    def mean(self, law: Law) -> Tensor:
        return law.predictor


class Rounded(Gaussian):
    def draw(self, rng: Generator, predictor: np.ndarray, _: np.ndarray) -> np.ndarray:
        return rng.normal(predictor).round()

    def log_prob(self, y: Tensor, law: Law) -> Tensor:
        # Mirrored into the lower tail, where the difference keeps its digits.
        distance = (y - law.predictor).abs()
        upper, lower = (ndtr((edge - distance) / law.scale) for edge in (0.5, -0.5))
        return (upper - lower + 1e-300).log()


class LogNormal(Kind):
    def draw(self, rng: Generator, predictor: np.ndarray, _: np.ndarray) -> np.ndarray:
        return rng.lognormal(predictor)

    def log_prob(self, y: Tensor, law: Law) -> Tensor:
        return Normal(law.predictor, law.scale).log_prob(y.log()) - y.log()

    def mean(self, law: Law) -> Tensor:
        return (law.predictor + (2 * law.log_scale).exp() / 2).exp()


class Rate(Kind):
    """Poisson counts, in proportion to each row's exposure."""

    def draw(
        self, rng: Generator, predictor: np.ndarray, exposure: np.ndarray
    ) -> np.ndarray:
        return rng.poisson(exposure * np.exp(predictor)).astype(float)

    def log_prob(self, y: Tensor, law: Law) -> Tensor:
        return Poisson(self.mean(law)).log_prob(y)

    def mean(self, law: Law) -> Tensor:
        return law.exposure * law.predictor.exp()


class Counts(Kind):
    """Negative binomial counts. The scale is a factor on their shape."""

    is_discrete = True
    SHAPE = 3

    def draw(self, rng: Generator, predictor: np.ndarray, _: np.ndarray) -> np.ndarray:
        frailty = rng.gamma(self.SHAPE, 1 / self.SHAPE, len(predictor))
        return rng.poisson(np.exp(predictor) * frailty).astype(float)

    def log_prob(self, y: Tensor, law: Law) -> Tensor:
        logits = law.predictor - law.log_scale - np.log(self.SHAPE)
        return NegativeBinomial(law.scale * self.SHAPE, logits=logits).log_prob(y)

    def mean(self, law: Law) -> Tensor:
        return law.predictor.exp()


class Hurdle(LogNormal):
    """Zero or a log-normal amount. One predictor raises the chance and the amount."""

    def draw(self, rng: Generator, predictor: np.ndarray, _: np.ndarray) -> np.ndarray:
        is_positive = rng.logistic(predictor) > 0
        return is_positive * rng.lognormal(predictor / 2)

    def log_prob(self, y: Tensor, law: Law) -> Tensor:
        amount = super().log_prob(y.clamp(min=1e-9), self._of_amounts(law))
        positive = logsigmoid(law.predictor) + amount
        return torch.where(y > 0, positive, logsigmoid(-law.predictor))

    def mean(self, law: Law) -> Tensor:
        return law.predictor.sigmoid() * super().mean(self._of_amounts(law))

    @staticmethod
    def _of_amounts(law: Law) -> Law:
        return law._replace(predictor=law.predictor / 2)


class Survival(LogNormal):
    """Log-normal times, watched until ``end``. The total counts failures by then."""

    def __init__(self, end: float) -> None:
        super().__init__(0, target_transform="log")
        self.end = end

    def draw(self, rng: Generator, predictor: np.ndarray, _: np.ndarray) -> np.ndarray:
        return np.minimum(rng.lognormal(predictor), self.end)

    def log_prob(self, y: Tensor, law: Law) -> Tensor:
        survived = log_ndtr((law.predictor - np.log(self.end)) / law.scale)
        return torch.where(y < self.end, super().log_prob(y, law), survived)

    def mean(self, law: Law) -> Tensor:
        return ndtr((np.log(self.end) - law.predictor) / law.scale)


class Binary(Kind):
    def draw(self, rng: Generator, predictor: np.ndarray, _: np.ndarray) -> np.ndarray:
        return (rng.logistic(predictor) > 0).astype(float)

    def log_prob(self, y: Tensor, law: Law) -> Tensor:
        return logsigmoid((2 * y - 1) * law.predictor)

    def mean(self, law: Law) -> Tensor:
        return law.predictor.sigmoid()


KINDS = {
    "gaussian": Gaussian(10),
    "rounded": Rounded(10, target_resolution=1),
    "lognormal": LogNormal(3, target_transform="log"),
    "exposure": Rate(-0.5, family="poisson", exposure_column="exposure"),
    "counts": Counts(1, family="negative_binomial"),
    "hurdle": Hurdle(0, point_masses=[0], target_transform="log"),
    "censored": Survival(end=1.0),
    "few_failures": Survival(end=0.12),
    "binary": Binary(0),
    "rare": Binary(-4),
}

# X as our estimators get it, and the terms in which the predictor is linear.
Inputs = tuple[pd.DataFrame, np.ndarray]


def _category(rng: Generator, n_levels: int, n: int) -> tuple[list[str], np.ndarray]:
    """Draw a column of labels, and return it with its indicators."""
    codes = rng.integers(n_levels, size=n)
    return [f"c{code}" for code in codes], np.eye(n_levels)[codes]


def arms(rng: Generator, n: int, is_test: bool) -> Inputs:
    """The two arms of an experiment."""
    arm = rng.integers(2, size=n)
    return pd.DataFrame({"arm": arm}), np.where(arm, 1.0, -1.0)[:, None]


def cells(rng: Generator, n: int, is_test: bool) -> Inputs:
    """Two categories, of six and of two levels, whose effects add."""
    (a, a_terms), (b, b_terms) = _category(rng, 6, n), _category(rng, 2, n)
    return pd.DataFrame({"a": a, "b": b}), np.hstack([a_terms, b_terms])


def numbers(rng: Generator, n: int, is_test: bool) -> Inputs:
    """Eight Gaussian columns, of which four matter."""
    values = rng.normal(size=(n, 8))
    return pd.DataFrame(values).add_prefix("x"), values[:, :4]


def skewed(rng: Generator, n: int, is_test: bool) -> Inputs:
    """Three long-tailed columns that act through their logarithms."""
    terms = rng.normal(size=(n, 3))
    return pd.DataFrame(np.exp(1.5 * terms)).add_prefix("x"), terms


def levels(rng: Generator, n: int, is_test: bool) -> Inputs:
    """A category of 150 levels, and a number."""
    shop, indicators = _category(rng, 150, n)
    x = rng.normal(size=n)
    return pd.DataFrame({"shop": shop, "x": x}), np.column_stack([indicators, x / 2])


def trend(rng: Generator, n: int, is_test: bool) -> Inputs:
    """A time and a number. The test rows come after all the training rows."""
    time = rng.uniform(1, 1.6, n) if is_test else rng.uniform(-1, 1, n)
    x = rng.normal(size=n)
    return pd.DataFrame({"time": time, "x": x}), np.column_stack([time, x / 2])


class Design(NamedTuple):
    draw: Callable[[Generator, int, bool], Inputs]
    effect_size: float  # The root mean square of the true coefficients.
    is_weighted: bool = False  # Equal rows come once, with their count as a weight.


DESIGNS = {
    "arms": Design(arms, 0.7),
    "cells": Design(cells, 0.6),
    "weighted": Design(cells, 0.6, is_weighted=True),
    "numbers": Design(numbers, 0.4),
    "skewed": Design(skewed, 0.45),
    "levels": Design(levels, 0.8),
    "trend": Design(trend, 0.8),
}


class Scenario(NamedTuple):
    kind: str
    design: str
    rows: int
    seed: int


class Table(NamedTuple):
    """What our estimators see, X and y, and the truth behind them."""

    X: pd.DataFrame
    y: np.ndarray
    terms: np.ndarray
    predictor: np.ndarray
    exposure: np.ndarray


def generate(scenario: Scenario) -> tuple[Table, Table]:
    """Return a scenario's training and test tables.

    Both come from one stream of random numbers, so the order of the draws is part of
    what a scenario means: changing it makes stored results incomparable.
    """
    kind, design = KINDS[scenario.kind], DESIGNS[scenario.design]
    label = zlib.crc32(f"{scenario.kind} {scenario.design}".encode())
    rng = np.random.default_rng([label, scenario.rows, scenario.seed])
    inputs = design.draw(rng, scenario.rows, False), design.draw(rng, N_TEST, True)
    coefficients = rng.normal(size=inputs[0][1].shape[1])
    coefficients *= design.effect_size / np.sqrt(np.mean(coefficients**2))
    if isinstance(kind, Rate):
        for X, _ in inputs:
            X["exposure"] = rng.lognormal(size=len(X))

    def complete(X: pd.DataFrame, terms: np.ndarray) -> Table:
        predictor = kind.intercept + terms @ coefficients
        exposure = np.array(X.get("exposure", np.ones(len(X))))
        return Table(X, kind.draw(rng, predictor, exposure), terms, predictor, exposure)

    return complete(*inputs[0]), complete(*inputs[1])
