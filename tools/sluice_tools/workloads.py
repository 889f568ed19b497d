"""Placement workloads in the format of Tarnawski et al.: made-up ones, and their objective in Python."""

import random
from collections import defaultdict
from typing import Any

Document = dict[str, Any]

# Of the published inference graphs: the best contiguous split without replicas.
KNOWN_OPTIMA = {
    "OperatorGraphs/bert_l-3": 27.9186,
    "OperatorGraphs/bert_l-6": 29.5795,
    "OperatorGraphs/bert_l-12": 147.478,
    "OperatorGraphs/resnet50": 124.349,
    "LayerGraphs/bert24": 17.7899,
    "LayerGraphs/resnet50": 33.7747,
    "LayerGraphs/inceptionv3": 51.5519,
    "LayerGraphs/gnmt": 32.9107,
}
BERT_3_WITHOUT_CONTIGUITY = 21.91


def random_workload(nodes: int, accelerators: int, cpus: int = 1, seed: int = 0) -> Document:
    """A branching graph with skips, of which one accelerator holds three shares."""
    draw = random.Random(seed)
    listed: list[Document] = []
    edges: list[Document] = []
    costs = [draw.uniform(0, 2) for _ in range(nodes)]
    for node in range(nodes):
        time = draw.expovariate(1)
        listed.append(
            {
                "id": node,
                "fpgaLatency": time,
                "cpuLatency": time * draw.uniform(2, 20),
                "size": draw.randrange(2**20),
                "supportedOnFpga": True,
                "isBackwardNode": False,
            }
        )
        sources = {max(0, node - 1 - int(draw.expovariate(0.25))) for _ in range(2)} if node else set()
        edges += [{"sourceId": source, "destId": node, "cost": costs[source]} for source in sorted(sources)]
    memory = 3 * sum(node["size"] for node in listed) / accelerators
    return {
        "maxFPGAs": accelerators,
        "maxCPUs": cpus,
        "maxSizePerFPGA": memory,
        "nodes": listed,
        "edges": edges,
    }


def plain_replication(workload: Document) -> float:
    fits = sum(node["size"] for node in workload["nodes"]) <= workload["maxSizePerFPGA"]
    return float(
        sum(node["fpgaLatency"] for node in workload["nodes"]) / workload["maxFPGAs"] if fits else "inf"
    )


def device_time(workload: Document, device: str, own: set[int]) -> float:
    kind, number = device.split(":")
    nodes = [node for node in workload["nodes"] if node["id"] in own]
    assert int(number) < workload["maxCPUs" if kind == "cpu" else "maxFPGAs"]
    if kind == "cpu":
        return float(sum(node["cpuLatency"] for node in nodes))
    assert all(node["supportedOnFpga"] for node in nodes)
    assert sum(node["size"] for node in nodes) <= workload["maxSizePerFPGA"]
    crossing = {
        e["sourceId"]: e["cost"] for e in workload["edges"] if (e["sourceId"] in own) != (e["destId"] in own)
    }
    return float(sum(node["fpgaLatency"] for node in nodes) + sum(crossing.values()))


def time_per_sample(workload: Document, plan: Document) -> float:
    """Of the result of `sluice plan --json`, which must be a valid placement."""
    stages = plan["stages"]
    assert sorted(node for stage in stages for node in stage["nodes"]) == sorted(
        n["id"] for n in workload["nodes"]
    )
    stage_of = {node: index for index, stage in enumerate(stages) for node in stage["nodes"]}
    assert all(stage_of[edge["sourceId"]] <= stage_of[edge["destId"]] for edge in workload["edges"])
    homes = {
        (n["colorClass"], stages[stage_of[n["id"]]]["device"]) for n in workload["nodes"] if "colorClass" in n
    }
    assert len(homes) == len(dict(homes))

    groups: dict[tuple[str, ...], set[int]] = defaultdict(set)
    for stage in stages:
        groups[tuple(stage["devices"])].update(stage["nodes"])
    assert sum(map(len, groups)) == len({device for group in groups for device in group})
    times = [[device_time(workload, device, own) for device in group] for group, own in groups.items()]
    return max(1 / sum(1 / time for time in replicas) if all(replicas) else 0 for replicas in times)
