"""The published placement workloads, from the folder that $WORKLOADS names."""

import json
import os
from pathlib import Path

import pytest

from sluice_tools.program import sluice_json
from sluice_tools.workloads import BERT_3_WITHOUT_CONTIGUITY, KNOWN_OPTIMA, plain_replication, time_per_sample

pytestmark = pytest.mark.skipif(not os.environ.get("WORKLOADS"), reason="set WORKLOADS to their folder")


@pytest.mark.parametrize("name", KNOWN_OPTIMA)
def test_workload(name):
    file = Path(os.environ["WORKLOADS"]) / f"{name}_inference.json"
    workload = json.loads(file.read_text())

    def planned(*flags):
        plan = sluice_json("plan", file, "--budget=600", *flags)
        assert (
            plan["lower_bound"] <= plan["time_per_sample"] == pytest.approx(time_per_sample(workload, plan))
        )
        return plan["time_per_sample"]

    contiguous = planned("--no-replicas", "--contiguous")
    assert contiguous == pytest.approx(KNOWN_OPTIMA[name], rel=5e-6)
    assert planned("--no-replicas") <= (BERT_3_WITHOUT_CONTIGUITY if "l-3" in name else contiguous)
    assert planned() <= min(contiguous, plain_replication(workload))
