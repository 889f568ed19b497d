"""`export --format kubernetes`, against Kubernetes' own API server, and started as its files say."""

import base64
import contextlib
import json
import os
import re
import shlex
import shutil
import ssl
import subprocess
import urllib.request
from collections import Counter

import pytest
import yaml

from service_support import eventually
from sluice_tools.client import assert_same, infer_all
from sluice_tools.program import ROOT
from sluice_tools.three_stage import EXAMPLE, example_answer
from support import example_request, sluice

TOOLS = ROOT / "build/cluster-env/bin"


@contextlib.contextmanager
def running(command, log, **options):
    with log.open("w") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def export(tmp_path):
    sluice(
        "export",
        EXAMPLE,
        "--format=kubernetes",
        "--name=My_Example",
        "--image=images.test:5000/team/example",
        "-o",
        tmp_path / "k",
    )
    return tmp_path / "k"


@pytest.fixture
def kubectl(new_host, tmp_path):
    """The API server and etcd have the loopback of a namespace to themselves."""
    key = tmp_path / "key"
    subprocess.run([ROOT / "build/env/bin/openssl", "genrsa", "-out", key], check=True)
    (tmp_path / "tokens").write_text("secret,admin,admin,system:masters\n")
    server = f"""{TOOLS}/kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=10.77.0.1
        --cert-dir={tmp_path}/certificates --token-auth-file={tmp_path}/tokens --service-cluster-ip-range=10.96.0.0/24
        --service-account-issuer=test --service-account-key-file={key} --service-account-signing-key-file={key}"""
    client = f"{TOOLS}/kubectl --server=https://127.0.0.1:6443 --insecure-skip-tls-verify --token=secret --kubeconfig=/dev/null --cache-dir={tmp_path}/cache"

    def call(*arguments):
        return subprocess.run([*client.split(), *map(str, arguments)], capture_output=True, text=True)

    with (
        running([TOOLS / "etcd", f"--data-dir={tmp_path}/etcd"], tmp_path / "etcd.log"),
        running(server.split(), tmp_path / "api.log"),
    ):
        eventually(
            lambda: (
                call("label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted").returncode
                == 0
            )
        )
        call.flags = client.split()[1:]
        yield call


def test_the_api_server_takes_the_manifests_without_a_warning(kubectl, export):
    apply = ["apply", "--validate=strict", "--warnings-as-errors", "--filename"]
    applied = kubectl(*apply, export / "kubernetes.yaml")
    assert applied.returncode == 0, applied.stderr
    names = ["my-example", *(f"my-example-{stage}" for stage in ("first", "second", "third"))]
    for kind in ("deployments", "services"):
        listed = kubectl(
            "get", kind, "--selector=app.kubernetes.io/part-of=my-example", "--output=json"
        ).stdout
        assert [
            re.sub("-[0-9a-f]{8}$", "", item["metadata"]["name"]) for item in json.loads(listed)["items"]
        ] == names
    (export / "bad.yaml").write_text(
        (export / "kubernetes.yaml").read_text().replace("readinessProbe", "readyProbe")
    )
    assert "readyProbe" in kubectl(*apply, export / "bad.yaml").stderr


def test_a_rollout_keeps_the_old_stages_until_the_front_has_moved(kubectl, export, tmp_path):
    def versions():
        listed = kubectl(
            "get",
            "deployments,services,secrets",
            "--selector=app.kubernetes.io/component in (stage,links)",
            "--output=json",
        )
        return Counter(
            item["metadata"]["labels"]["app.kubernetes.io/version"]
            for item in json.loads(listed.stdout)["items"]
        )

    def deploy(generation, count):
        """No controller runs here, so the test says when the front has moved."""
        with subprocess.Popen(
            [export / "deploy.sh", *kubectl.flags], env={"PATH": f"{TOOLS}:{os.environ['PATH']}"}
        ) as script:
            eventually(lambda: versions().total() == count)
            status = dict.fromkeys(
                ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 1
            ) | {"observedGeneration": generation}
            kubectl(
                "patch",
                "deployment",
                "my-example",
                "--subresource=status",
                "--type=merge",
                "--patch",
                json.dumps({"status": status}),
            )
            assert script.wait(60) == 0
        return versions()

    old = deploy(1, 7)
    sluice(
        "export",
        EXAMPLE,
        "--format=kubernetes",
        "--name=My_Example",
        "--base-image=sluice:next",
        "-o",
        export,
    )
    new = deploy(2, 14)
    assert (new.total(), old.keys() & new.keys()) == (7, set())


def assemble_image(export, image, root):
    """The package, and what the Dockerfile's target for this image copies. The C library is this machine's."""
    (target,) = re.findall(
        rf"--target (\S+) --tag {re.escape(image)} ", (export / "build-images.sh").read_text()
    )
    (section,) = (
        part
        for part in (export / "Dockerfile").read_text().split("\nFROM ")
        if part.split("\n")[0].endswith(f" AS {target}")
    )
    for owner, source, place in re.findall(r"COPY --chown=(\S+) (\S+) /(\S+)", section):
        (root / place).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (export / source).is_dir() else shutil.copy)(export / source, root / place)
        subprocess.run(["chown", "-R", owner, root / place], check=True)
    for folder in ("usr", "lib", "lib64", "proc", "sys", "dev", "etc", "tmp", "links", "package"):
        (root / folder).mkdir()


def pod_command(pod, root, package):
    """As its user, in its image, which is read-only but for its volume."""
    (container,) = pod["containers"]
    steps = [
        f"mount --bind {root} {root}",
        *(f"mount --rbind /{f} {root}/{f}" for f in ("usr", "lib", "lib64", "proc", "sys", "dev")),
    ]
    steps += [f"mount --bind {package} {root}/package", f"mount -o remount,bind,ro {root}"]
    steps += [
        f"mount -t tmpfs tmpfs {root}{mount['mountPath']}"
        for mount in container["volumeMounts"]
        if not mount.get("readOnly")
    ]
    variables = [
        "PATH=/package/usr/bin",
        *(f"{variable['name']}={variable['value']}" for variable in container["env"]),
    ]
    user = pod["securityContext"]["runAsUser"]
    start = [
        "chroot",
        f"--userspec={user}:{user}",
        str(root),
        "/usr/bin/env",
        "-i",
        *variables,
        *container["command"],
        *container["args"],
    ]
    return ["unshare", "--mount", "sh", "-ec", "\n".join([*steps, "exec " + shlex.join(start)])]


def passes(host, container, probe):
    request = container[probe]["httpGet"]
    (port,) = (port["containerPort"] for port in container["ports"] if port["name"] == request["port"])
    handlers = (
        urllib.request.ProxyHandler({}),
        urllib.request.HTTPSHandler(context=ssl._create_unverified_context()),
    )
    with urllib.request.build_opener(*handlers).open(
        f"{request['scheme'].lower()}://{host.address}:{port}{request['path']}"
    ) as reply:
        return reply.status == 200


def test_the_pods_serve_when_started_as_the_files_say(new_host, export, tmp_path):
    subprocess.run(
        ["dpkg-deb", "-x", *(ROOT / "build/packages").glob("sluice_*.deb"), tmp_path / "package"], check=True
    )
    objects = list(yaml.safe_load_all((export / "kubernetes.yaml").read_text()))
    pods = [(new_host(), each["spec"]["template"]) for each in objects if each["kind"] == "Deployment"]
    secret = yaml.safe_load(subprocess.check_output([export / "make-secret.sh"]))
    names = ""
    for service in (each for each in objects if each["kind"] == "Service"):
        ((host, pod),) = (
            pair
            for pair in pods
            if service["spec"]["selector"].items() <= pair[1]["metadata"]["labels"].items()
        )
        ports = {port["name"]: port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
        assert all(port["port"] == ports[port["targetPort"]] for port in service["spec"]["ports"])
        names += f"{host.address} {service['metadata']['name']}\n"

    with contextlib.ExitStack() as stack:
        for number, (host, pod) in enumerate(pods):  # the front first, so that it has to wait for its stages
            root, (container,) = tmp_path / f"root{number}", pod["spec"]["containers"]
            assemble_image(export, container["image"], root)
            (root / "etc/hosts").write_text(names)
            (mounted,) = (volume["secret"] for volume in pod["spec"]["volumes"] if "secret" in volume)
            assert mounted["secretName"] == secret["metadata"]["name"]
            for item in mounted["items"]:
                (root / "links" / item["path"]).write_bytes(base64.b64decode(secret["data"][item["key"]]))
            stack.enter_context(
                running(
                    [*host.launcher, *pod_command(pod["spec"], root, tmp_path / "package")],
                    tmp_path / f"{number}.log",
                )
            )
            eventually(lambda host=host, container=container: passes(host, container, "startupProbe"))
        assert sorted(file.name for file in (tmp_path / "root0/bundle").rglob("*.*")) == [
            *["graph.json"] * 3,
            "pipeline.yaml",
        ]
        for host, pod in pods:
            for probe in ("readinessProbe", "livenessProbe"):
                eventually(
                    lambda host=host, pod=pod, probe=probe: passes(host, pod["spec"]["containers"][0], probe)
                )
        requests = [example_request(seed) for seed in range(50)]
        for answer, request in zip(
            infer_all(f"{pods[0][0].address}:8000", "My_Example", requests), requests, strict=True
        ):
            assert_same(answer, example_answer(request))
        assert b"Bearer" in subprocess.check_output(
            ["curl", "-sk", f"https://{pods[1][0].address}:8000/v2/models/first"]
        )


def test_a_stage_that_asks_for_a_gpu_starts_from_the_cuda_image(tmp_path):
    example = shutil.copytree(EXAMPLE.parent, tmp_path / "example") / EXAMPLE.name
    pipeline = yaml.safe_load(example.read_text())
    pipeline["stages"]["second"]["device"] = "cuda:0"
    example.write_text(yaml.safe_dump(pipeline))
    sluice("export", example, "--format=kubernetes", "--name=m", "-o", tmp_path / "k")
    lines = (tmp_path / "k/Dockerfile").read_text().splitlines()
    assert [line for line in lines if "CUDA_BASE" in line] == [
        "ARG CUDA_BASE=sluice:0.1.0-cuda",
        "FROM $CUDA_BASE AS m-second",
    ]
    assert "--target cuda --tag sluice:0.1.0-cuda" in (ROOT / "Dockerfile").read_text()
