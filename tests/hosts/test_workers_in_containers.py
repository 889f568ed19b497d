"""Workers where the daemon is PID 1, and where a cgroup has little memory. Both need root."""

import os
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest

from service_support import post, restarts_of, save_adder, write_config
from sluice_tools.program import SLUICE, Daemon
from sluice_tools.real_tvm import FIXTURES
from support import needs_two_cpus, save, save_layers

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
MIB = 2**20
ONES = {"x": np.ones((1, 4), np.float32)}


def test_as_pid_1_it_restarts_and_reaps_its_workers(tmp_path):
    launcher = ["unshare", "--pid", "--fork", "--mount-proc"]
    with Daemon(FIXTURES / "boxes/model", "--name=m", "--stages=1", launcher=launcher) as daemon:
        assert post(daemon, "m", {"box": np.array([[0, 0, 1000, 1000]], np.float32)})[0] == 500
        assert post(daemon, "m", {"box": np.array([[0, 0, 4, 4]], np.float32)})[0] == 200
        _, first, *workers = daemon.processes()
        assert (first / "status").read_text().split("NSpid:")[1].split("\n")[0].split()[-1] == "1"
        assert len(workers) == 1
        os.kill(int(first.name), signal.SIGTERM)
        daemon.process.wait(60)


def test_as_pid_1_a_signal_ends_it_while_it_loads(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_host:
        silent_host.settimeout(60)
        command = ["unshare", "--pid", "--fork", "--kill-child", SLUICE, "serve", "--http=0", "--grpc=off"]
        command += [save_adder(1, tmp_path / "m.onnx"), "--remote-timeout=1h"]
        command += [f"--device=grpc://127.0.0.1:{silent_host.getsockname()[1]}"]
        with subprocess.Popen(command) as outer:
            try:
                with silent_host.accept()[0]:
                    children = Path(f"/proc/{outer.pid}/task/{outer.pid}/children")
                    os.kill(int(children.read_text()), signal.SIGTERM)
                    assert outer.wait(60) == 128 + signal.SIGTERM
            finally:
                outer.kill()


@needs_two_cpus
def test_under_a_quota_no_thread_is_pinned(tmp_path):
    def pinned_threads(launcher):
        with Daemon(save_layers(tmp_path / "m.onnx", 1), "--stages=1", launcher=launcher) as daemon:
            return [thread for thread in daemon.threads() if len(os.sched_getaffinity(int(thread.name))) == 1]

    quota = 'mount -t tmpfs none /sys/fs/cgroup && echo 100000 100000 > /sys/fs/cgroup/cpu.max && exec "$@"'
    assert pinned_threads([])
    assert not pinned_threads(["unshare", "--mount", "sh", "-c", quota, "-"])


def test_a_request_that_would_exhaust_the_cgroup_fails_alone(new_cgroup, tmp_path):
    numbers = "g (int64[1] s) => (float[1] y) <float[1] c = {1}> { many = Expand(c, s) y = ReduceSum(many) }"
    words = "g (int64[1] s, string[1] word) => (string[N] y) { y = Expand(word, s) }"
    models = {
        "add": {"source": save_adder(1, tmp_path / "add.onnx")},
        "numbers": {"source": save(numbers, tmp_path / "numbers.onnx")},
        "words": {"source": save(words, tmp_path / "words.onnx")},
    }
    word = np.array(["w" * 10_000], object)
    with Daemon(
        "--config", write_config(tmp_path, models), launcher=new_cgroup(400 * MIB).launcher
    ) as daemon:
        status, reply = post(daemon, "numbers", {"s": np.array([128 * MIB])})
        assert (status, "the memory that this machine has free" in reply["error"]) == (413, True)
        assert post(daemon, "words", {"s": np.array([100_000]), "word": word})[0] in (
            413,
            500,
        )  # the kernel may be first
        assert post(daemon, "words", {"s": np.array([2]), "word": word})[0] == 200
        assert post(daemon, "numbers", {"s": np.array([MIB])})[0] == 200
        assert (post(daemon, "add", ONES)[0], restarts_of(daemon, "add"), restarts_of(daemon, "numbers")) == (
            200,
            0,
            0,
        )
