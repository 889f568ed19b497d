"""What must not grow or slow down while a daemon runs."""

import statistics
import time
from collections.abc import Iterable

from sluice_kit import checks, client, daemons, host, networks
from sluice_kit.case import Context
from sluice_kit.load import Load
from sluice_kit.small_models import floats, saved
from sluice_tools.program import Daemon

MIB = 2**20
ALLOWED_GROWTH = 16 * MIB  # pinned scratch that is never freed is ten times this after 100,000 requests
TURNS = 5


def memory_of(daemon: Daemon) -> dict[str, int]:
    """Pinned memory is part of the host's."""
    gpu = host.gpu_in(host.describe())
    assert gpu is not None
    return {"host": daemon.memory_bytes(), "GPU": gpu["memory_bytes"] - gpu["free_bytes"]}


def flat_memory(context: Context) -> None:
    """The provider takes pinned scratch for each Concat of unequal inputs."""
    model = saved(context, "g (float[1,3] a, float[1,5] b) => (float[1,8] y) { y = Concat<axis=1>(a, b) }")
    request = {"a": floats(0, 1, 3), "b": floats(1, 1, 5)}
    (expected,) = checks.on_cpu(model, [request])
    count = context.scale.many_requests
    with daemons.serve_whole(context, model) as daemon:
        load = Load(daemon.address, request, expected, clients=16)
        load.send(count // 20)
        before = memory_of(daemon)
        load.send(count)
        growth = {place: held - before[place] for place, held in memory_of(daemon).items()}
    context.record(requests=count, growth_bytes=growth)
    checks.compare(context, load.answers(), [expected] * len(load.answers()))
    grown = ", ".join(f"{place} {size / MIB:+.1f} MiB" for place, size in growth.items())
    assert max(growth.values()) <= ALLOWED_GROWTH, f"memory grew: {grown}"
    context.note(f"{count:,} requests: {grown}")


def alternating_batches(context: Context) -> None:
    """Requests grouped by size, and then in turns. Rebuilding cuDNN's plans would slow the latter."""
    largest = context.scale.large_batch
    sizes = sorted({1, 3, largest // 2 + 1, largest})
    model = networks.model_of(context, "resnet50")
    requests = [networks.request_for(context, "resnet50", seed=rows, rows=rows) for rows in sizes]
    expected = checks.on_cpu(model, requests)

    def seconds_for(loads: Iterable[Load]) -> float:
        began = time.perf_counter()
        for load in loads:
            load.send(1)
        return time.perf_counter() - began

    with daemons.serve_whole(context, model, max_batch=largest) as daemon:
        config = client.call(daemon.address, f"/v2/models/{client.MODEL}/config")
        assert config["max_batch_size"] == largest, "the model is served unbatched"
        loads = [Load(daemon.address, *pair, clients=1) for pair in zip(requests, expected, strict=True)]
        grouped = sum(statistics.median(seconds_for([load]) for _ in range(TURNS)) for load in loads)
        alternating = statistics.median(seconds_for(loads) for _ in range(TURNS))
    context.record(sizes=sizes, grouped_seconds=grouped, alternating_seconds=alternating)
    closeness = checks.compare(context, [load.answers()[0] for load in loads], expected)
    context.note(f"sizes {sizes} in turn take {alternating / grouped:.2f}x their time in groups, {closeness}")
