"""Our methods pass the checks that a plugin's author runs, and each check can fail."""

import itertools
import random
from dataclasses import dataclass

import pytest
import torch
from helpers import BRIEF, METHODS

from dctoolkit.testing import MethodChecks


def checks(method, options=()):
    return type("Checks", (MethodChecks,), {"method": method, "options": dict(options)})()


def run(suite, name, folder):
    getattr(suite, f"test_{name}")(*[folder] * (name in ("resume", "workers")))


@pytest.mark.parametrize(
    "name", [n.removeprefix("test_") for n in dir(MethodChecks) if "test_" in n]
)
@pytest.mark.parametrize("method", METHODS)
def test_our_methods_conform(method, name, tmp_path):
    run(checks(method, BRIEF.get(method, {})), name, tmp_path)


PARTS_MADE = itertools.count()


@dataclass(frozen=True, kw_only=True)
class Faulty:
    fault: str = ""

    def split(self, task):
        return task.by_class()

    def condense(self, run):
        images, drift = run.initial("real").detach(), 0.0
        for _ in run.steps(10, images=images):
            drift += 0.05 * (self.fault == "resume")
            images += drift + random.random() * (self.fault == "seeding")
        while self.fault == "time_budget":
            run.real.sample(0, 1)
        if self.fault == "workers":
            images = images.roll(next(PARTS_MADE), 3)
        if self.fault == "shapes":
            images = torch.cat([images[:, :1]] * 3, 1)
        return images * 9 if self.fault == "range" else images


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("shapes", "must return floats of"),
        ("range", "out of range"),
        ("seeding", "differs between two runs"),
        ("resume", "differs after resuming"),
        ("time_budget", "overruns"),
        ("workers", "depends on the number of workers"),
    ],
)
def test_each_check_finds_its_fault(fault, cause, tmp_path):
    with pytest.raises(Exception, match=cause):
        run(checks(Faulty, {"fault": fault}), fault, tmp_path)
