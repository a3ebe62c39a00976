"""The files in deploy/, read by the real tools, with their commands run as local processes."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from bench.machines import HUB_ADDRESS
from tests.harness import (
    FOR_EVER,
    LOCKSTEP,
    ROOT,
    assert_undisturbed_so_far,
    gets_further,
    program,
    run,
    run_json,
    wait_until,
    write_credentials,
    write_job,
)

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/lockstep"
# Emulators for the Prometheus Operator's own, which take any fields.
OPERATOR_KINDS = [
    {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [
                {
                    "name": "v1",
                    "served": True,
                    "storage": True,
                    "schema": {
                        "openAPIV3Schema": {
                            "type": "object",
                            "x-kubernetes-preserve-unknown-fields": True,
                        }
                    },
                }
            ],
        },
    }
    for kind in ("PodMonitor", "PrometheusRule")
]


def succeeds(*command):
    return subprocess.run(command, capture_output=True, timeout=60).returncode == 0


@pytest.fixture
def kubernetes(network, start, monkeypatch):
    """A real API server with no kubelet. Gives a function that runs kubectl or helm against it."""
    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.setenv("KUBECONFIG", str(Path("kubeconfig").absolute()))
    run("credentials", "kubernetes")
    made = json.loads(Path("kubernetes/cluster.json").read_text())
    Path("server.pem").write_text(made["certificate"] + made["key"])
    Path("tokens").write_text("secret,admin,1,system:masters\n")
    quiet = {"stderr": subprocess.DEVNULL}
    start(*network.hub, program("etcd"), "--unsafe-no-fsync", **quiet)
    files = ["tls-cert", "tls-private-key", "service-account-key", "service-account-signing-key"]
    start(
        *network.hub,
        program("kube-apiserver"),
        *(f"--{name}-file=server.pem" for name in files),
        "--etcd-servers=http://127.0.0.1:2379",
        "--token-auth-file=tokens",
        "--service-account-issuer=https://localhost",
        "--service-cluster-ip-range=10.96.0.0/24",
        f"--advertise-address={HUB_ADDRESS}",
        **quiet,
    )

    def call(*command, **options):
        done = subprocess.run(
            [*network.hub, *map(str, command)],
            capture_output=True,
            text=True,
            timeout=120,
            **options,
        )
        assert done.returncode == 0, done.stderr
        assert "warning" not in done.stderr.lower()
        return done.stdout

    place = {
        "server": "https://127.0.0.1:6443",
        "certificate-authority": "kubernetes/authority.pem",
    }
    configuration = {
        "clusters": [{"name": "it", "cluster": place}],
        "users": [{"name": "it", "user": {"token": "secret"}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "current-context": "it",
    }
    Path("kubeconfig").write_text(json.dumps(configuration))
    Path("kubeconfig").chmod(0o600)
    wait_until(lambda: succeeds(*network.hub, "kubectl", "get", "namespace", "default"), 180)
    return call


class Hosts:
    """Runs each process on a machine of its own. The first is known to the others by a name."""

    def __init__(self, network, start, name):
        self.network, self.start = network, start
        Path("hosts").write_text(f"127.0.0.1 localhost\n10.77.0.2 {name}\n")
        os.environ["LOCKSTEP_COORDINATOR"] = "10.77.0.2:7117"
        self.processes = []

    def run(self, arguments, variables, folders):
        """`folders` says what stands in for each mount."""
        number, via = self.network.add_machine(shares_files=True)
        subprocess.run([*via, "mount", "--bind", "hosts", "/etc/hosts"], check=True, timeout=30)
        fields = {"status.podIP": f"10.77.0.{number}", "spec.nodeName": "node"}

        def local(text):
            text = re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], fields.get(text, text))
            mounts = f"(^|(?<==))({'|'.join(map(re.escape, folders))})"
            return re.sub(mounts, lambda match: str(Path(folders[match[2]]).absolute()), text)

        variables = {name: local(value) for name, value in variables.items()}
        command = [*via, LOCKSTEP, *map(local, arguments)]
        self.processes.append(self.start(*command, env={"PATH": os.environ["PATH"], **variables}))
        return f"10.77.0.{number}"

    def train(self, workers, **changes):
        """With one worker stopped on the way, as for an upgrade."""
        hub = self.network.hub
        wait_until(lambda: succeeds(*hub, LOCKSTEP, "workers"))
        job = write_job("job.yaml", workers=workers, **changes)
        run("submit", job, *FOR_EVER, via=hub)
        gets_further("1", hub, workers=2)
        self.processes[-1].terminate()
        assert self.processes[-1].wait(timeout=45) == 0
        assert gets_further("1", hub, workers=1)["recoveries"] == 0
        assert_undisturbed_so_far("1", job, via=hub)


def test_the_chart_is_accepted_and_its_pods_form_a_secured_cluster(kubernetes, network, start):
    write_credentials()
    for kind in OPERATOR_KINDS:
        kubernetes("kubectl", "apply", "--filename=-", input=json.dumps(kind))
    kubernetes("kubectl", "wait", "--for=condition=Established", "crd", "--all")
    # A warning fails the call.
    kubernetes("kubectl", "label", "ns/default", "pod-security.kubernetes.io/warn=restricted")
    settings = "--set=monitoring.enabled=true,servers.replicas=1,dataClaim=sets"
    rendered = kubernetes("helm", "template", "team", CHART, settings)
    strictly = ["--dry-run=server", "--validate=strict", "--filename=-"]
    kubernetes("kubectl", "apply", *strictly, input=rendered)
    kubernetes("helm", "install", "team", CHART, settings)

    def stored(kinds):
        return json.loads(kubernetes("kubectl", "get", kinds, "--output=json"))["items"]

    alerts = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())
    assert stored("prometheusrules")[0]["spec"] == alerts
    (service,) = [s for s in stored("services") if "selector" in s["spec"]]
    hosts = Hosts(network, start, service["metadata"]["name"])
    folders = {"/credentials": "secrets", "/state": "state", "/data": "data", "/tmp": "tmp"}
    Path("data").mkdir()
    probes = []
    for workload in stored("statefulsets,deployments"):
        pod = workload["spec"]["template"]
        chosen = service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
        assert chosen == (workload["kind"] == "StatefulSet")
        (container,) = pod["spec"]["containers"]
        variables = {
            v["name"]: v.get("value") or v["valueFrom"]["fieldRef"]["fieldPath"]
            for v in container["env"]
        }
        mounts = {m["mountPath"] for m in container["volumeMounts"]} - {"/dev/shm"}
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        probe = container["livenessProbe"]["httpGet"]
        for _ in range(workload["spec"]["replicas"]):
            own = {mount: folders[mount] for mount in mounts}
            address = hosts.run(container["args"], variables, own)
            probes.append(f"{probe['scheme']}://{address}:{ports[probe['port']]}{probe['path']}")
    assert len(probes) == 4
    for probe in probes:
        wait_until(lambda url=probe: succeeds(*network.hub, "curl", "--fail", "--insecure", url))
    hosts.train({"min": 1, "max": 2, "labels": ["pool=cpu"]})
    assert {node["role"] for node in run_json("workers", via=network.hub)} == {"server", "worker"}


@pytest.mark.full
def test_the_compose_files_commands_form_a_secured_cluster(network, start):
    write_credentials()
    command = [program("docker-compose"), "-f", DEPLOY / "docker/compose.yaml", "config"]
    variables = os.environ | {"OWNER": "1000", "THREADS": "1"}
    services = yaml.safe_load(subprocess.check_output(command, env=variables, timeout=60))[
        "services"
    ]
    bound = [v for s in services.values() for v in s.get("volumes", []) if v["type"] == "bind"]
    assert all(Path(it["source"]).exists() or it["target"] == "/secrets" for it in bound)
    # A mounted file would keep a revoked account, and two builds of one tag collide.
    for name in ("coordinator", "server", "worker"):
        assert services[name]["volumes"][0]["source"] == str(DEPLOY / "docker/secrets")
    assert [name for name in services if "build" in services[name]] == ["coordinator"]
    hosts = Hosts(network, start, "coordinator")
    folders = {"/tmp": "tmp", "/secrets": "secrets", "/state": "state"}
    for name in ("coordinator", "server", "worker", "worker"):
        hosts.run(services[name]["command"], services[name]["environment"], folders)
    hosts.train({"min": 1, "max": 2}, sync={"kind": "parameter_server"})

    configuration = (DEPLOY / "docker/prometheus.yml").read_text()
    for old, new in {
        "/run/secrets/prometheus": "secrets/prometheus.token",
        "/run/secrets/authority": "secrets/authority.pem",
        "coordinator:": "10.77.0.2:",
        "alerts.yml": str(DEPLOY / "prometheus/alerts.yml"),
        "15s": "1s",
    }.items():
        configuration = configuration.replace(old, new)
    Path("prometheus.yml").write_text(configuration)
    start(
        *network.hub,
        program("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=db",
    )
    query = [*network.hub, "promtool", "query", "instant", "http://127.0.0.1:9090", "sum(up)"]
    wait_until(lambda: b"=> 3 " in subprocess.run(query, capture_output=True, timeout=60).stdout)


def test_the_systemd_units_commands_form_a_secured_cluster(network, start):
    write_credentials()
    unit = (DEPLOY / "systemd/lockstep@.service").read_text()
    assert "\nOOMPolicy=continue\n" in unit
    hosts = Hosts(network, start, "head")
    for role in ("coordinator", "server", "worker", "worker"):
        flags = (DEPLOY / f"systemd/{role}.conf").read_text().removeprefix("FLAGS=")
        command = re.search("ExecStart=(.*)", unit)[1].replace("%i", role).replace("$FLAGS", flags)
        folders = {"${CREDENTIALS_DIRECTORY}": "secrets", "/var/lib/lockstep-coordinator": "state"}
        hosts.run(shlex.split(command)[1:], {"HOME": str(Path.cwd())}, folders)
    hosts.train({"min": 1, "max": 2})


@pytest.mark.parametrize(
    ("image", "for_gpus"),
    [("hub:5000/ours", "hub:5000/ours:cuda"), ("hub/ours:0.5", "hub/ours:0.5-cuda")],
)
def test_one_setting_gives_every_pool_its_image(image, for_gpus):
    command = [program("helm"), "template", DEPLOY / "helm/lockstep", f"--set=image={image}"]
    chart = subprocess.check_output(command, text=True, timeout=60)
    assert set(re.findall(r'image: "(.*)"', chart)) == {image, for_gpus}


@pytest.mark.parametrize(
    ("settings", "limits"),
    [
        ("replicas=1", (1, "8", "32Gi")),
        ("gpus=8", (8, "64", "256Gi")),
        ("gpus=4 perGpu.cpus=1.5 resources.limits.memory=100Gi", (4, "6", "100Gi")),
        (r"resources.limits.nvidia\.com/gpu=2", (2, "8", "32Gi")),
    ],
)
def test_a_pods_cores_and_memory_grow_with_its_gpus(settings, limits):
    flags = [f"--set=workers.gpu.{it}" for it in settings.split()]
    command = [program("helm"), "template", "team", CHART, *flags]
    objects = yaml.safe_load_all(subprocess.check_output(command, timeout=60))
    (pool,) = [it for it in objects if it and it["metadata"]["name"] == "team-workers-gpu"]
    pod = pool["spec"]["template"]["spec"]
    names = ("nvidia.com/gpu", "cpu", "memory")
    assert pod["containers"][0]["resources"] == {"limits": dict(zip(names, limits, strict=True))}
    assert {"name": "shm", "emptyDir": {"medium": "Memory"}} in pod["volumes"]
