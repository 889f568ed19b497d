"""Microsoft's builds of ONNX Runtime report to Microsoft unless told not to. Inside Sluice they must not."""

import subprocess

from gpu_support import CUDA_ONNXRUNTIME, FIRST, NULL_GPU
from sluice_tools.program import SLUICE

SECONDS = 25  # they would first call within 20


def attempts_to_call(host):
    """The datagrams, connections and unroutable packets that the host's kernel has counted."""
    lines = subprocess.run(
        [*host.launcher, "cat", "/proc/net/snmp"], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    counts = {
        names.split()[0] + name: value
        for names, values in zip(lines[::2], lines[1::2], strict=True)
        for name, value in zip(names.split(), values.split(), strict=True)
    }
    return sum(int(counts[key]) for key in ("Udp:OutDatagrams", "Tcp:ActiveOpens", "Ip:OutNoRoutes"))


def test_neither_build_calls_out_or_writes_a_device_id(new_host, tmp_path):
    host = new_host()
    profile = [SLUICE, "profile", FIRST, "--stages=1", f"--seconds={SECONDS}", "--rate=20", "--quiet"]
    bare = [*host.launcher, "env", "--ignore-environment", f"HOME={tmp_path}", f"XDG_CACHE_HOME={tmp_path}"]
    on_cuda = [f"SLUICE_ONNXRUNTIME={CUDA_ONNXRUNTIME}", f"LD_LIBRARY_PATH={NULL_GPU}"]
    runs = [
        subprocess.Popen([*bare, *profile], stdout=subprocess.DEVNULL),
        subprocess.Popen([*bare, *on_cuda, *profile, "--device=cuda:0"], stdout=subprocess.DEVNULL),
    ]
    assert [run.wait() for run in runs] == [0, 0]
    assert attempts_to_call(host) == 0
    assert list(tmp_path.iterdir()) == []

    subprocess.run([*host.launcher, SLUICE, "status"], capture_output=True, check=False)
    assert attempts_to_call(host) == 1  # even a call that nobody answers would have shown
