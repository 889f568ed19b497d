"""The arithmetic that the null GPU's answers and timings cannot check."""

from types import SimpleNamespace

import numpy as np
import pytest

from sluice_kit import checks, summary
from sluice_kit.cases.benchmark import summarise

REAL_RUN = SimpleNamespace(options=SimpleNamespace(rehearse=False))
EXPECTED = {"a": np.float32([1, -10]), "b": np.float32([2, 4])}


def test_close_answers_pass():
    answer = EXPECTED | {"a": np.float32([1.001, -10])}
    assert checks.compare(REAL_RUN, [EXPECTED, answer], [EXPECTED] * 2) == "within 1.0e-04 of the CPU"


@pytest.mark.parametrize("wrong", [[2.01, 4], [2, np.nan], [2, np.inf], [[2, 4]]])
def test_one_wrong_output_of_one_answer_fails(wrong):
    with pytest.raises(AssertionError):
        checks.compare(REAL_RUN, [EXPECTED, EXPECTED | {"b": np.float32(wrong)}], [EXPECTED] * 2)


def test_the_targets_are_against_the_best_provider_and_compute_alone():
    rates = {"served": [1, 96, 97], "provider": [98], "provider_graphs": [200], "compute_alone": [100]}
    row = {"network": "bert", "precision": "fp16", "batch": 1, **summarise(rates)}
    assert summary.benchmark_line(row).split()[4:] == ["96", "200", "100", "-", "48%", "missed", "96%", "met"]
