"""The daemon's side of notification, the watchdog, socket activation and the journal."""

import os
import signal
import socket
import subprocess
import time
import types

import pytest
import tritonclient.grpc

from service_support import (
    FOREVER,
    SPINNING,
    amount_added,
    client_of,
    save_adder,
    send_spin,
    status_line_of,
    write_config,
)
from sluice_tools.program import SLUICE, Daemon
from support import connect, save

pytestmark = pytest.mark.threads


def test_notifications_and_the_watchdog(tmp_path, monkeypatch):
    def until(text):
        messages = [manager.recv(4096).decode()]
        while text not in messages[-1]:
            messages.append(manager.recv(4096).decode())
        return messages

    models = {"spin": {"source": save(SPINNING, tmp_path / "spin.onnx"), "stuck_after": "100ms"}}
    config = write_config(tmp_path, models, drain_timeout="0")
    monkeypatch.setenv("NOTIFY_SOCKET", f"@sluice-test-{os.getpid()}")
    monkeypatch.setenv("WATCHDOG_USEC", "200000")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.settimeout(60)
        manager.bind(f"\0sluice-test-{os.getpid()}")
        with Daemon("--config", config) as daemon:
            assert until("READY=1") == ["STATUS=loading 1 model", "READY=1\nSTATUS=serving 1 model"]
            until("WATCHDOG=1")

            config.write_text("models: 3\nREADY=0")
            before = time.monotonic_ns() // 1000
            daemon.process.send_signal(signal.SIGHUP)
            assert int(until("RELOADING=1")[-1].split("MONOTONIC_USEC=")[1]) >= before
            assert (
                until("READY=1")[-1]
                .split("\n")[1]
                .startswith("STATUS=serving 1 model; the last reload failed")
            )

            assert " 500 " in status_line_of(send_spin(daemon, FOREVER))
            for _ in range(20):  # more than the socket holds: a stuck stage is not the service's failure
                assert until("WATCHDOG=1") == ["WATCHDOG=1"]
            daemon.process.terminate()
            assert set(until("STOPPING=1")[:-1]) <= {"WATCHDOG=1"}
            daemon.process.wait(60)


def test_sockets_from_systemd_outlive_the_daemon(tmp_path):
    model = save_adder(1, tmp_path / "add.onnx")
    with (
        socket.create_server(("127.0.0.1", 0)) as rpc,
        socket.create_server(("127.0.0.1", 0)) as http,
        (tmp_path / "journal").open("w") as journal,
    ):
        addresses = types.SimpleNamespace(
            address="{}:{}".format(*http.getsockname()), grpc_address="{}:{}".format(*rpc.getsockname())
        )
        stream = os.fstat(journal.fileno())
        environment = os.environ | {
            "LISTEN_FDS": "2",
            "LISTEN_FDNAMES": "grpc:http",
            "JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}",
        }
        script = 'LISTEN_PID=$$ exec "$@" 3<&0 4<&1 </dev/null >/dev/null'
        for _ in range(2):
            early = connect(addresses)
            early.sendall(b"GET /v2/models/add/ready HTTP/1.1\r\nHost: localhost\r\n\r\n")
            with subprocess.Popen(
                ["sh", "-c", script, "sh", SLUICE, "serve", model, "--stages=1"],
                stdin=rpc,
                stdout=http,
                stderr=journal,
                env=environment,
            ) as daemon:
                try:
                    assert "200" in status_line_of(early)
                    with client_of(
                        addresses, tritonclient.grpc, channel_args=[("grpc.use_local_subchannel_pool", 1)]
                    ) as client:
                        assert amount_added(client) == 1
                finally:
                    daemon.terminate()
            assert daemon.returncode == 0
    lines = (tmp_path / "journal").read_text().splitlines()
    assert f"<6>serving on http://{addresses.address}" in lines
    assert all(line.startswith("<6>") for line in lines)
