"""A model of 2 GB on three hosts, of which none, nor the process that cuts it, may hold 1 GB."""

import contextlib
import json
import shutil
import subprocess

import numpy as np
import onnx

from sluice_tools.client import assert_same, infer_all
from sluice_tools.program import SLUICE, Daemon
from support import floats, parse

LIMIT = 10**9
LAYERS, WIDTH = 30, 4096


def save_large_model(folder, requests):
    """Returns the answers, by NumPy."""
    body = " ".join(f"m{i} = MatMul(t{i}, w{i}) t{i + 1} = Tanh(m{i})" for i in range(LAYERS))
    model = parse(f"g (float[N,{WIDTH}] t0) => (float[N,{WIDTH}] t{LAYERS}) {{ {body} }}")
    first, values = floats(WIDTH, WIDTH) / 64, np.concatenate([request["t0"] for request in requests])
    with (folder / "weights").open("wb") as file:
        for layer in range(LAYERS):
            weight = np.roll(first, layer)
            tensor = model.graph.initializer.add(
                name=f"w{layer}",
                data_type=onnx.TensorProto.FLOAT,
                dims=weight.shape,
                data_location=onnx.TensorProto.EXTERNAL,
            )
            for key, value in (("location", "weights"), ("offset", file.tell())):
                tensor.external_data.add(key=key, value=str(value))
            weight.tofile(file)
            values = np.tanh(values @ weight)
    (folder / "large.onnx").write_bytes(model.SerializeToString())
    return [{f"t{LAYERS}": row[None]} for row in values]


def test_it_is_cut_and_served_within_the_limits(new_host, new_cgroup, tmp_path):
    requests = [{"t0": floats(1, WIDTH, seed=seed)} for seed in range(12)]
    expected = save_large_model(tmp_path, requests)
    assert (tmp_path / "weights").stat().st_size > 2 * LIMIT
    hosts, front = [new_host() for _ in range(3)], new_host()
    groups = [new_cgroup(LIMIT) for _ in range(4)]
    bundle = tmp_path / "large"

    def serve(stack, host, group, *arguments):
        return stack.enter_context(
            Daemon(
                *arguments,
                grpc=f"{host.address}:8001",
                http=f"{host.address}:8000",
                launcher=group.launcher
                + (host.launcher_with_cgroups if "--empty" in arguments else host.launcher),
            )
        )

    with contextlib.ExitStack() as stack:  # the hosts tell their limits themselves
        for host, group in zip(hosts, groups, strict=False):
            serve(stack, host, group, "--empty")
        devices = [f"--device=grpc://{host.address}:8001" for host in hosts]
        command = [
            *groups[3].launcher,
            SLUICE,
            "partition",
            tmp_path / "large.onnx",
            *devices,
            "-o",
            bundle,
            "--json",
        ]
        plan = json.loads(subprocess.check_output(command))
    (tmp_path / "weights").unlink()
    assert plan["check"]["largest_difference"] < 1e-4
    assert sorted(device for stage in plan["stages"] for device in stage["devices"]) == [
        each.removeprefix("--device=") for each in devices
    ]

    with contextlib.ExitStack() as stack:
        for stage in plan["stages"]:
            index = devices.index(f"--device={stage['devices'][0]}")
            serve(
                stack,
                hosts[index],
                groups[index],
                bundle,
                f"--stage={stage['name']}",
                "--device=cpu",
                "--stages=1",
            )
        daemon = serve(stack, front, groups[3], bundle)
        before = sum(front.traffic())
        for answer, wanted in zip(infer_all(daemon.address, "large", requests, 4), expected, strict=True):
            assert_same(answer, wanted, 1e-3)
        # A request and its answer each pass the front's port twice. Two more tensors would pass it four times.
        assert sum(front.traffic()) - before < len(requests) * 4 * WIDTH * 4 * 1.25
    assert [group.kills() for group in groups] == [0] * 4
    shutil.rmtree(tmp_path)
