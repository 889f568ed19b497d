"""The .deb in a bare Debian that systemd boots, in a container with a network of its own. It needs root."""

import json
import os
import shutil
import subprocess

import pytest

from service_support import SPINNING, eventually, save_adder
from sluice_tools.program import ROOT
from support import save, save_layers, sluice

GUEST = ROOT / "build/debian"
pytestmark = pytest.mark.skipif(
    not (GUEST / "usr/lib/systemd/systemd").exists(), reason="`make test-systemd` makes its Debian"
)

CONFIG = """server: {tokens: "credential:tokens", drain_timeout: 1s}
models:
  add: {source: /srv/add.onnx}
  spin: {source: /srv/spin.onnx, stages: 1, stuck_after: 1s}
  tvm: {source: /srv/factory.so, stages: 2}
"""
DROP_IN = "[Service]\nLoadCredential=tokens:/srv/tokens\nWatchdogSec=2s\n"


@pytest.fixture
def guest(tmp_path):
    """Runs a shell command inside."""
    root = tmp_path / "root"
    subprocess.run(["cp", "-a", GUEST, root], check=True)
    command = [
        "systemd-nspawn",
        "--quiet",
        "--boot",
        "--register=no",
        "--keep-unit",
        "--private-network",
        "--console=passive",
        "-D",
        root,
    ]
    with subprocess.Popen(command, env=os.environ | {"SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "0"}) as container:

        def init():
            for child in subprocess.run(
                ["pgrep", "-P", str(container.pid), "-x", "systemd"], capture_output=True, text=True
            ).stdout.split():
                return child

        pid = eventually(init)

        def run(script, check=True):
            done = subprocess.run(
                ["nsenter", "-a", "-t", pid, "/bin/sh", "-c", script],
                capture_output=True,
                text=True,
                env={"PATH": "/usr/sbin:/usr/bin"},
            )
            assert not check or done.returncode == 0, (
                done.stdout + done.stderr + run("journalctl -u sluice -n 30", False)
            )
            return (done.stdout + done.stderr).strip()

        run.root = root
        try:
            eventually(lambda: run("systemctl is-system-running", False) in ("running", "degraded"))
            yield run
        finally:
            container.terminate()


def test_the_life_of_the_service(guest):
    def post(model, name, datatype, shape, data):
        body = json.dumps({"inputs": [{"name": name, "datatype": datatype, "shape": shape, "data": data}]})
        return (
            f"curl -sS -H 'Authorization: Bearer secret' localhost:8000/v2/models/{model}/infer -d '{body}'"
        )

    def added():
        return json.loads(guest(post("add", "x", "FP32", [1, 4], [0] * 4)))["outputs"][0]["data"][0]

    def shown(name):
        return guest(f"systemctl show -P {name} sluice")

    srv = guest.root / "srv"
    shutil.copy(next((ROOT / "build/packages").glob("sluice_*.deb")), srv / "sluice.deb")
    guest(
        "dpkg -i /srv/sluice.deb && systemctl start sluice && curl -f localhost:8000/v2/models/example/ready"
    )

    save_adder(1, srv / "add.onnx")
    save(SPINNING, srv / "spin.onnx")
    shutil.copy(ROOT / "build/tvm/forms/factory.so", srv)
    (srv / "tokens").write_text("secret")
    (srv / "tokens").chmod(0o600)
    (guest.root / "etc/sluice/sluice.yaml").write_text(CONFIG)
    (guest.root / "etc/systemd/system/sluice.service.d").mkdir()
    (guest.root / "etc/systemd/system/sluice.service.d/test.conf").write_text(DROP_IN)
    guest(
        "systemctl stop sluice && systemctl daemon-reload && systemctl start sluice.socket sluice-grpc.socket"
    )
    assert added() == 1  # which starts the service
    assert shown("StatusText") == "serving 3 models"
    assert "output_0" in guest(post("tvm", "data", "FP32", [2, 64], [0] * 128))
    assert "Bearer" in guest("curl -s localhost:8000/v2")

    save_adder(2, srv / "add.onnx")
    guest("systemctl reload sluice")
    assert added() == 2
    (srv / "add.onnx").write_text("broken")
    guest("! systemctl reload sluice")
    assert (added(), shown("ActiveState")) == (2, "active")
    assert "is not an ONNX model" in guest("journalctl -u sluice -p err")

    save_adder(2, srv / "add.onnx")
    assert "was stuck" in guest(post("spin", "n", "INT64", [], [10**15]))
    assert '"data":[3]' in guest(post("spin", "n", "INT64", [], [3]))  # from a new worker, in the sandbox
    assert "model spin: its worker was stuck" in guest("journalctl -u sluice -p err")
    assert shown("NRestarts") == "0"

    guest(f"kill -STOP {shown('MainPID')}")
    eventually(lambda: shown("NRestarts") == "1")
    assert added() == 2
    assert shown("NRestarts") == "1"
    assert "Watchdog timeout" in guest("journalctl -u sluice")
    assert "(cached)" in guest("sluice status unix:/run/sluice/control --json")

    guest("systemctl stop sluice")
    assert shown("Result") == "success"
    guest("dpkg --purge sluice && test ! -e /etc/sluice")


def test_engines_that_generate_code_run_in_the_sandbox(guest):
    for package in (ROOT / "build/packages").glob("*.deb"):
        shutil.copy(package, guest.root / "srv")
    save_layers(guest.root / "srv/layers.onnx")
    sluice("export", ROOT / "build/tvm/wasm/pooling/llvm", "-o", guest.root / "srv/pooling")
    guest("dpkg -i /srv/*.deb")
    models = "{a: {source: /srv/layers.onnx, engine: openvino}, b: {source: /srv/pooling}}"
    (guest.root / "etc/sluice/sluice.yaml").write_text(f"models: {models}")
    guest("systemctl restart sluice")
    for model, name, shape in (("a", "t0", [1, 256]), ("b", "data", [1, 1, 16, 16])):
        body = json.dumps({"inputs": [{"name": name, "datatype": "FP32", "shape": shape, "data": [1] * 256}]})
        assert json.loads(guest(f"curl -sS localhost:8000/v2/models/{model}/infer -d '{body}'"))["outputs"]
    assert guest("grep -l libopenvino_intel_cpu_plugin /proc/[0-9]*/maps")
    assert "runs in ONNX Runtime" not in guest("journalctl -u sluice")


def test_the_unit_of_a_tar_finds_its_program_and_knows_its_callers(guest):
    shutil.copy(
        next((ROOT / "build/packages").glob("sluice-[0-9]*.tar.gz")), guest.root / "srv/sluice.tar.gz"
    )
    guest("mkdir /opt/sluice /etc/sluice && tar -xf /srv/sluice.tar.gz -C /opt/sluice --strip-components=1")
    config = "server: {allow_users: [daemon]}\nmodels: {m: {source: /opt/sluice/share/sluice/three-stage/pipeline.yaml}}"
    (guest.root / "etc/sluice/sluice.yaml").write_text(config)
    guest("systemctl enable --now /opt/sluice/lib/systemd/system/sluice.service && systemctl reload sluice")
    load = "curl -s -o /dev/null -w %{http_code} -d '' localhost:8000/v2/repository/models/m/load"
    assert [guest(f"runuser -u {user} -- {load}") for user in ("root", "daemon", "nobody")] == [
        "200",
        "200",
        "403",
    ]
    guest("printf 12345678 > /dev/shm/mine && chmod 600 /dev/shm/mine")
    assert "setfacl" in guest(
        """curl -s localhost:8000/v2/systemsharedmemory/region/r/register -d '{"key": "/mine", "byte_size": 8}'"""
    )
