"""The saved report and the daemon's live view, as a real browser draws them."""

import re
import shutil
import subprocess

import pytest

from sluice_tools.program import Daemon
from sluice_tools.three_stage import EXAMPLE
from support import CPUS, call, example_request, json_request, save, sluice

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Debian's chromium")


def drawn(address, folder):
    """The page's body once its script has run, without that script."""
    browser = [
        "chromium",
        "--headless",
        "--no-sandbox",
        f"--user-data-dir={folder}/browser",
        "--enable-logging=stderr",
    ]
    offline = [
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    done = subprocess.run(
        [*browser, *offline, "--virtual-time-budget=500", "--dump-dom", address],
        capture_output=True,
        text=True,
        check=True,
        timeout=120,
    )
    assert not re.search("Uncaught|Content Security Policy", done.stderr), done.stderr
    body = done.stdout.split("<body>")[1].split("<script")[0]
    assert not re.search("NaN|undefined|Infinity", body)
    return body


def test_the_saved_report(tmp_path):
    sluice("profile", EXAMPLE, "--seconds=0.05", "--compare", "--html", tmp_path / "r.html")
    page = drawn(f"file://{tmp_path}/r.html", tmp_path)
    assert (page.count('<g class="stage">'), page.count('class="edge"')) == (3, 6)
    assert page.count('<g class="run">') >= 3 * 24
    assert page.count("<polyline") == 2
    assert "each stage with" in page


def test_names_stay_text(tmp_path):
    name = "</script><img src=x onerror=alert(1)><!--"
    model = save(f'g (float[2] x) => (float[2] "{name}") {{ "{name}" = Neg(x) }}', tmp_path / "<b>.onnx")
    sluice("profile", model, "--stages=1", "--seconds=0.02", "--ops", "--html", tmp_path / "r.html")
    page = drawn(f"file://{tmp_path}/r.html", tmp_path)
    assert ">&lt;/script&gt;&lt;img src=x onerror=alert(1)&gt;&lt;!--</td>" in page
    assert "&lt;b&gt;.onnx</h1>" in page


def test_the_live_view(tmp_path):
    with Daemon(EXAMPLE, "--name=m", f"--device=cpu:{CPUS[0]}") as daemon:
        assert "No request has run yet" in drawn(f"http://{daemon.address}/sluice/view/", tmp_path)
        for _ in range(5):
            call(daemon, "/v2/models/m/infer", json_request(example_request()))
        page = drawn(f"http://{daemon.address}/sluice/view", tmp_path)
    assert (page.count('<g class="stage">'), page.count('<g class="run">')) == (3, 15)
    assert '<form id="login" hidden' in page


def test_the_live_view_shows_nothing_without_a_token(tmp_path):
    (tmp_path / "tokens").write_text("0123456789abcdef0123\n")
    (tmp_path / "d.yaml").write_text(f"server: {{tokens: tokens}}\nmodels: {{m: {{source: {EXAMPLE}}}}}\n")
    with Daemon("--config", tmp_path / "d.yaml") as daemon:
        page = drawn(f"http://{daemon.address}/sluice/view", tmp_path)
        assert [call(daemon, f"/sluice/{route}")[0] for route in ("report", "trace", "trace/m")] == [401] * 3
    assert '<form id="login">' in page
    assert "<article" not in page
