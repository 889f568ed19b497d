"""MiniLM on texts of unequal length: each alone, and padded into batches."""

import json
import urllib.request

import numpy as np

from sluice_bench.loads import Call, HttpLoad, check_at_once
from sluice_bench.race import FOLDER, Race, Result, verdict
from sluice_tools import hub
from sluice_tools.client import Reference
from sluice_tools.program import Daemon

ALONE, PADDED = CONTENDERS = ("unbatched", "padded")
CLIENTS = 16
MEAN_BATCH_TARGET = 4


class PaddingRace(Race):
    def __init__(self, name: str, cpus: list[int]) -> None:
        super().__init__(name, cpus, CONTENDERS)
        random, reference = np.random.default_rng(0), Reference(hub.minilm())
        requests = [
            {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            for ids in (random.integers(1000, 30000, (1, n)) for n in random.permutation([*range(5, 63)] * 2))
        ]
        self.calls = [Call("m", request, reference(request)) for request in requests]
        self.daemons: dict[str, Daemon] = {}

    def set_up(self) -> None:
        padding: dict[str, object] = {"max_batch": CLIENTS, "pad": dict.fromkeys(self.calls[0].request, 0)}
        for contender in self.contenders:
            keys = padding if contender == PADDED else {"max_batch": 1}
            file = FOLDER / f"{contender}.yaml"
            file.write_text(json.dumps({"models": {"m": {"source": str(hub.minilm()), **keys}}}))
            self.daemons[contender] = self.running.enter_context(Daemon("--config", file))

    def measure(self, contender: str, round_number: int, seconds: float) -> Result:
        load = HttpLoad(self.calls[0], CLIENTS, binary=True, heavy=True, others=self.calls[1:])
        return load.measure(self.daemons[contender], seconds)

    def report(self) -> None:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.daemons[PADDED].address}/sluice/status") as response:
            (status,) = json.load(response)["models"]
        check_at_once(self.daemons[PADDED], self.calls, "binary", CLIENTS)
        self.print_table({"x unbatched": ALONE})
        self.judge(PADDED, ALONE, 1)
        mean = status["batch_rows"] / status["batches"]
        verdict(mean >= MEAN_BATCH_TARGET, f"mean batch: {mean:.1f}, target {MEAN_BATCH_TARGET}")
