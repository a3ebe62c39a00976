"""A cluster whose nodes share nothing but a network."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from bench.machines import HUB_ADDRESS
from tests.harness import (
    FOR_EVER,
    PAIR,
    ROOT,
    assert_undisturbed_so_far,
    gets_further,
    in_ci,
    program,
    result,
    run,
    run_json,
    status_when,
    wait_until,
    write_credentials,
    write_job,
)

OPEN = ("--listen", "0.0.0.0:0", "--insecure")


@pytest.fixture
def cluster(network, start_cluster, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_TOKEN", "secret")
    flags = ("--insecure", "--heartbeat-timeout", 3)
    return start_cluster(*flags, listen=f"{HUB_ADDRESS}:0", via=network.hub)


@pytest.mark.parametrize("servers", in_ci([0, 2], 0), ids=["allreduce", "parameter_server"])
def test_the_bits_survive_partitions_that_heal(network, cluster, servers):
    hub = network.hub
    nodes = []
    for role in ["worker"] * 3 + ["server"] * servers:
        number, via = network.add_machine()
        assert cluster.add(role, *OPEN, via=via).address.startswith(f"10.77.0.{number}:")
        nodes.append(number)
    sync = {"kind": "parameter_server", "servers": servers} if servers else {}
    optimizer = {"kind": "adam", "lr": 0.003, "clip_norm": 0.5}
    job = write_job(
        "job.yaml", workers=3, sync=sync, optimizer=optimizer, checkpoint={"every_steps": 40}
    )
    run("submit", job, *FOR_EVER, via=hub)
    transport = gets_further("1", hub, workers=3)["transport"]
    assert transport == ("grpc" if servers else "ucc (network on eth0)")

    for cut_off in ([nodes[0]], nodes[1:3]):
        for number in cut_off:
            network.unplug(number)
        gets_further("1", hub, workers=3 - len(cut_off))
        for number in cut_off:
            network.plug_in(number)
        gets_further("1", hub, workers=3)
    if servers:
        network.unplug(nodes[-1])
        status_when("1", lambda summary: summary["state"] == "QUEUED", hub)
        network.plug_in(nodes[-1])
        gets_further("1", hub, state="RUNNING")
    assert_undisturbed_so_far("1", job, via=hub)


@pytest.mark.full
def test_allreduce_keeps_to_its_interface_and_ports_and_doctor_tries_them(network, cluster):
    machines = [network.add_machine() for _ in range(2)]
    for _, via in machines:
        cluster.add("worker", *OPEN, "--interface=eth0", "--ports=41000-41020", via=via)
    (pair,) = run_json("doctor", "--cluster", via=network.hub)["pairs"]
    assert (pair["reachable"], pair["transport"]) == (True, "ucc (network on eth0)")
    run("submit", write_job("job.yaml", workers=2), *FOR_EVER, via=network.hub)
    gets_further("1", network.hub, workers=2)
    listening = subprocess.check_output([*machines[0][1], "ss", "-Hltn"], text=True)
    assert [int(port) // 100 for port in re.findall(r"10\.77\.0\.2:(\d+)", listening)] == [410]

    cluster.add("worker", *OPEN, "--interface=lo", via=network.add_machine()[1])
    run("cancel", "1", via=network.hub)
    pairs = run_json("doctor", "--cluster", via=network.hub, code=1)["pairs"]
    assert sorted(pair["reachable"] for pair in pairs) == [False, False, True]


def test_workers_that_listen_only_on_loopback_still_train_through_a_server(network, cluster):
    for role, flags in (("worker", ()), ("worker", ()), ("server", OPEN)):
        cluster.add(role, *flags, via=network.add_machine()[1])
    job = write_job("job.yaml", workers={"min": 2})
    run("submit", job, via=network.hub)
    summary = run_json("watch", "1", via=network.hub)
    assert (summary["workers"], summary["transport"]) == (2, "grpc")
    assert result(summary) == result(run_json("train", job))


@pytest.mark.full
def test_prometheus_sees_a_secured_cluster_go_on_without_a_host(network, start, start_cluster):
    hub = network.hub
    write_credentials("--host", HUB_ADDRESS)
    member = ("--credentials", "secrets/cluster.json")
    places = {"listen": f"{HUB_ADDRESS}:7117", "http": f"{HUB_ADDRESS}:7118"}
    cluster = start_cluster(*member, **places, via=hub)
    reachable = (*member, "--listen", "0.0.0.0:0", "--http", "0.0.0.0:0")
    machines = [network.add_machine(shares_files=True)[1] for _ in range(3)]
    workers = [cluster.add("worker", *reachable, via=via) for via in machines]

    config = (ROOT / "deploy/docker/prometheus.yml").read_text()
    for deployed, here in {
        "/run/secrets/prometheus": "secrets/prometheus.token",
        "/run/secrets/authority": "secrets/authority.pem",
        "coordinator:": f"{HUB_ADDRESS}:",
        "15s": "1s",
    }.items():
        config = config.replace(deployed, here)
    Path("prometheus.yml").write_text(config)
    start(
        *hub, program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=metrics"
    )

    def sees(query):
        command = [*hub, program("promtool"), "query", "instant", "http://127.0.0.1:9090", query]
        return wait_until(lambda: subprocess.run(command, capture_output=True).stdout.strip())

    job = write_job("job.yaml", workers=3)
    run("submit", job, *FOR_EVER, via=hub)
    sees("count(lockstep_worker_busy == 1) == 3")
    workers[0].signal_all(signal.SIGKILL)
    sees("lockstep_job_workers == 2")
    gets_further("1", hub, workers=2)
    assert_undisturbed_so_far("1", job, via=hub)


def crosses_in_the_clear(network, start, job, secret):
    """Whether a machine's link carries these bytes while the job takes some steps."""
    listen = (
        "import socket, sys; it = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0x300);"
        "it.bind(('port2', 0)); it.settimeout(60);"
        f"print(any({secret!r} in it.recv(70000) for _ in range(3000)))"
    )
    listener = start(*network.hub, sys.executable, "-c", listen, stdout=subprocess.PIPE)
    gets_further(job, network.hub)
    return {"True\n": True, "False\n": False}[listener.stdout.readline()]


@pytest.mark.parametrize("trusted", in_ci([False, True], False), ids=["tls", "trusted"])
def test_gradients_cross_the_network_encrypted_unless_it_is_trusted(
    network, start, start_cluster, trusted
):
    hub, member = network.hub, ("--credentials", "secrets/cluster.json")
    write_credentials()
    flags = ["--trusted-network"] * trusted
    cluster = start_cluster(*member, *flags, listen=f"{HUB_ADDRESS}:0", via=hub)
    machines = [network.add_machine(shares_files=True)[1] for _ in range(3)]
    own = (*member, "--listen=0.0.0.0:0", "--ports=40000-40020")
    workers = [cluster.add("worker", *own, via=via) for via in machines]
    # Half of its inputs are padding, so its gradient has long runs of zeros.
    data = {"synthetic": {"shape": [3, 10, 10], "classes": 10}, "transforms": [{"pad": 6}]}
    job = write_job("job.yaml", workers=3, data=data, model={"layers": ["flatten", {"linear": 10}]})
    run("submit", job, *FOR_EVER, via=hub)
    assert gets_further("1", hub, workers=3)["transport"].startswith("ucc" if trusted else "TLS")
    assert crosses_in_the_clear(network, start, "1", bytes(64)) == trusted
    assert ("over TLS" in run("logs", "1", via=hub).stdout) != trusted
    if not trusted:
        workers[1].signal_all(signal.SIGKILL)
        gets_further("1", hub, workers=2)
    assert_undisturbed_so_far("1", job, via=hub)
    pairs = run_json("doctor", "--cluster", via=hub)["pairs"]
    assert {it["transport"][:3] for it in pairs} == {"ucc" if trusted else "TLS"}


def test_workers_of_one_machine_need_no_tls(network, start_cluster):
    member = ("--credentials", "secrets/cluster.json")
    write_credentials()
    cluster = start_cluster(*member, listen=f"{HUB_ADDRESS}:0", via=network.hub)
    for _ in range(2):
        cluster.add("worker", *member, "--listen=0.0.0.0:0", via=network.hub)
    run("submit", write_job("job.yaml"), *PAIR, via=network.hub)
    assert run_json("watch", "1", via=network.hub)["transport"] == "shared memory"


def test_a_worker_may_have_its_address_on_a_bridge(network, cluster):
    # UCX finds its devices in sysfs, which shows the network that it was mounted in.
    script = 'mount -t sysfs own /sys && exec "$@"'
    bridged = [*network.hub, "unshare", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*bridged, "true"], timeout=30).returncode != 0:
        pytest.skip("needs to mount sysfs")
    for via in (bridged, network.add_machine()[1]):
        cluster.add("worker", *OPEN, via=via)
    run("submit", write_job("job.yaml"), *PAIR, via=network.hub)
    assert "ucc (network on" in run_json("watch", "1", via=network.hub, timeout=60)["transport"]


def test_pods_may_have_ipv6_addresses(network, start_cluster):
    hub, member = network.hub, ("--credentials", "secrets/cluster.json")
    write_credentials()

    def as_in_the_chart(via, device, address):
        add = [*via, "ip", "address", "add", f"{address}/64", "dev", device, "nodad"]
        if subprocess.run(add, timeout=30).returncode != 0:
            pytest.skip("needs IPv6")
        return *member, f"--advertise={address}"

    ports = {"listen": "0.0.0.0:7117", "http": "0.0.0.0:7118"}
    cluster = start_cluster(*as_in_the_chart(hub, "switch", "fd77::1"), **ports, via=hub)
    for number, via in [network.add_machine(shares_files=True) for _ in range(2)]:
        flags = as_in_the_chart(via, "eth0", f"fd77::{number}")
        worker = cluster.add(
            "worker", *flags, "--listen=0.0.0.0:7117", "--http=0.0.0.0:7118", via=via
        )
        assert worker.http == f"[fd77::{number}]:7118"
        probe = f"import socket; socket.create_connection(('fd77::{number}', 7118)).close()"
        subprocess.run([*hub, sys.executable, "-c", probe], check=True, timeout=30)
    run("submit", job := write_job("job.yaml"), *PAIR, via=hub)
    assert result(run_json("watch", "1", via=hub)) == result(run_json("train", job))
