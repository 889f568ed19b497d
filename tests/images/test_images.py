"""The Dockerfile's image and an export's pods, under buildah and podman. `make test-images` makes the Debian."""

import base64
import json
import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from service_support import eventually
from sluice_tools.client import assert_same, infer_all
from sluice_tools.program import ROOT
from sluice_tools.three_stage import EXAMPLE, example_answer
from support import call, example_request, save, sluice

NETWORK = f"sluice-test-{os.getpid()}"


def output_of(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options).strip()


@pytest.fixture(scope="module", autouse=True)
def base_image(tmp_path_factory):
    """In a store of its own. The packages that were just built stand in for the Dockerfile's first stage."""
    folder = tmp_path_factory.mktemp("store")
    (folder / "storage.conf").write_text(
        f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/root"\nrunroot = "{folder}/run"\n'
    )
    (folder / "containers.conf").write_text(
        f'[containers]\ndefault_ulimits = []\n[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\ntmp_dir = "{folder}/tmp"\n[network]\nnetwork_config_dir = "{folder}/networks"\n'
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONTAINERS_STORAGE_CONF", str(folder / "storage.conf"))
        patch.setenv("CONTAINERS_CONF", str(folder / "containers.conf"))
        patch.setenv("BUILDAH_RUNTIME", "runc")  # crun refuses hosts with both versions of cgroups
        empty = output_of("buildah", "from", "scratch")
        output_of("buildah", "add", empty, ROOT / "build/debian", "/")
        output_of("buildah", "commit", "--rm", empty, "docker.io/library/debian:bookworm-slim")
        shutil.copytree(ROOT / "build/packages", folder / "built/sluice/build/packages")
        output_of(
            "buildah",
            "build",
            "--pull-never",
            "--network=host",
            f"--build-context=build={folder}/built",
            "--tag=sluice:0.1.0",
            ROOT,
        )
        yield
        output_of("podman", "pod", "rm", "--all", "--force", "--time=0")
        output_of("podman", "system", "reset", "--force")


def test_the_image_runs_a_model_that_needs_a_locale(tmp_path):
    save(
        'g (string[N] x) => (string[M] y) { y = StringNormalizer<case_change_action="LOWER">(x) }',
        tmp_path / "m/m.onnx",
    )
    assert "is valid" in output_of(
        "podman",
        "run",
        "--rm",
        "--network=none",
        f"--volume={tmp_path}/m:/m:ro",
        "sluice:0.1.0",
        "check",
        "/m/m.onnx",
    )


def test_the_exported_pods_serve_over_authenticated_links(tmp_path):
    def address_of(name):
        (pod,) = json.loads(
            output_of(
                "podman", "pod", "ps", "--format=json", f"--filter=label=app.kubernetes.io/instance={name}"
            )
        )
        return output_of(
            "podman",
            "inspect",
            pod["InfraId"],
            "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}",
        )

    sluice("export", EXAMPLE, "--format=kubernetes", "--name=m", "--image=localhost/m", "-o", tmp_path / "k")
    output_of(tmp_path / "k/build-images.sh", "--pull-never", env=os.environ | {"BUILDER": "buildah"})
    output_of("podman", "network", "create", "--internal", NETWORK)
    (tmp_path / "links").mkdir()  # podman 4 would mount a Secret without decoding it
    for name, text in yaml.safe_load(output_of(tmp_path / "k/make-secret.sh"))["data"].items():
        (tmp_path / "links" / name).write_bytes(base64.b64decode(text))
    deployments = [
        each
        for each in yaml.safe_load_all((tmp_path / "k/kubernetes.yaml").read_text())
        if each["kind"] == "Deployment"
    ]
    names = [each["metadata"]["name"] for each in deployments]
    for name, deployment in zip(
        names, deployments, strict=True
    ):  # podman has no Services, and probes with curl
        (container,) = deployment["spec"]["template"]["spec"]["containers"]
        deployment["spec"]["template"]["spec"]["volumes"][1] = {
            "name": "links",
            "hostPath": {"path": f"{tmp_path}/links"},
        }
        del container["livenessProbe"], container["ports"]  # which it would publish on this host
        output_of(
            "podman", "kube", "play", f"--network={NETWORK}:alias={name}", "-", input=json.dumps(deployment)
        )

    front = SimpleNamespace(address=f"{address_of(names[0])}:8000")
    try:
        eventually(lambda: call(front, "/v2/health/ready")[0] == 200)
    finally:
        for container in output_of("podman", "ps", "--all", "--quiet").split():
            subprocess.run(["podman", "logs", container], check=True)
    requests = [example_request(seed) for seed in range(20)]
    for answer, request in zip(infer_all(front.address, "m", requests), requests, strict=True):
        assert_same(answer, example_answer(request))
    assert "Bearer" in output_of("curl", "-sk", f"https://{address_of(names[1])}:8000/v2/models/first")
