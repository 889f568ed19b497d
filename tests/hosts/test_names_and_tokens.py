"""A name with several addresses, tokens on a real network, and KServe's own server as a host."""

import contextlib
import os
import subprocess

import numpy as np

from service_support import eventually, post, save_adder, status_of, write_config
from sluice_tools.client import assert_same
from sluice_tools.program import ROOT, Daemon
from support import call, floats, refusal, run, save, sluice
from tvm_support import write_pipeline

X = {"x": np.zeros((1, 4), np.float32)}


def test_a_name_scales_a_stage_as_its_addresses_come_and_go(new_host, tmp_path):
    def name(*hosts):
        with names.open("r+") as file:  # in place, since it is mounted
            file.write("".join(f"{host.address} stage.test\n" for host in hosts).ljust(200))

    def served_by(*daemons):
        before = [status_of(daemon, "add")["requests"]["ok"] for daemon in daemons]
        assert [post(front, "add", X)[0] for _ in range(30)] == [200] * 30
        return [
            status_of(daemon, "add")["requests"]["ok"] > count
            for daemon, count in zip(daemons, before, strict=True)
        ]

    model, names, hosts = save_adder(1, tmp_path / "add.onnx"), tmp_path / "hosts", [new_host(), new_host()]
    names.touch()
    name(hosts[0])
    config = write_config(tmp_path, {"add": {"source": model}}, allow_remote=["load", "unload"])
    with_names = ["unshare", "--mount", "sh", "-c", f'mount --bind {names} /etc/hosts && exec "$@"', "-"]
    with contextlib.ExitStack() as stack:
        first, second = (
            stack.enter_context(
                Daemon(
                    "--config",
                    config,
                    launcher=host.launcher,
                    http=f"{host.address}:8000",
                    grpc=f"{host.address}:8001",
                )
            )
            for host in hosts
        )
        front = stack.enter_context(Daemon(model, "--device=grpc://stage.test:8001/add", launcher=with_names))
        assert served_by(first, second) == [True, False]
        name(*hosts)
        eventually(lambda: served_by(first, second) == [True, True])
        call(first, "/v2/repository/models/add/unload", b"")
        assert served_by(first, second) == [False, True]
        call(first, "/v2/repository/models/add/load", b"")
        eventually(lambda: served_by(first, second) == [True, True])
        name(hosts[0])
        eventually(lambda: served_by(first, second) == [True, False])


def test_a_token_leaves_the_host_in_clear_only_if_asked(new_host, tmp_path, monkeypatch):
    model, host = save_adder(1, tmp_path / "add.onnx"), new_host()
    (tmp_path / "tokens").write_text("secret")
    monkeypatch.setenv("SLUICE_REMOTE_TOKEN", "secret")
    monkeypatch.setenv("SLUICE_TOKEN", "secret")
    with Daemon(
        model,
        "--stages=1",
        "--tokens",
        tmp_path / "tokens",
        launcher=host.launcher,
        http=f"{host.address}:0",
        grpc=f"{host.address}:0",
    ) as far:
        profile = ["profile", model, "--seconds=0.01", f"--device=grpc://{far.grpc_address}/add"]
        for command in (profile, ["status", far.address]):
            assert "not sent to another host unencrypted" in refusal(*command)
            sluice(*command, "--plaintext-token")


PLAIN_KSERVE = """
import kserve
class Negate(kserve.Model):
    def predict(self, asked, headers=None):
        y = kserve.InferOutput("y", [2], "FP32")
        y.set_data_from_numpy(-asked.inputs[0].as_numpy(), binary_data=False)
        return kserve.InferResponse("1", self.name, [y])
model = Negate("s")
model.ready = True
kserve.ModelServer(http_port=8000, grpc_port=8001).start([model])
"""


def test_a_plain_kserve_model_can_be_a_stage(new_host, tmp_path):
    host = new_host()
    model = save("g (float[2] x) => (float[2] y) { y = Neg(x) }", tmp_path / "s.onnx")
    stage = {"model": str(model), "device": f"grpc://{host.address}:8001", "inputs": {"x": "input.x"}}
    pipeline = write_pipeline(tmp_path, {"s": stage}, y="s.y")
    with subprocess.Popen(
        [*host.launcher, ROOT / "build/clients-env/bin/python", "-c", PLAIN_KSERVE],
        env={"PATH": os.environ["PATH"]},
    ) as far:
        try:
            eventually(lambda: sluice("check", pipeline, code=None).returncode == 0)
            assert_same(run(pipeline, {"x": floats(2)}, tmp_path), {"y": -floats(2)})
        finally:
            far.kill()
