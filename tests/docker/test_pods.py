"""The containers of the Kubernetes manifests, run in Docker with their pods' settings."""

import os
import re
import ssl
import subprocess
from contextlib import ExitStack, closing
from http.client import HTTPSConnection
from types import SimpleNamespace

import pytest

import tidemill as tm
from support.barriers import BlockedJobRun
from support.certificates import write_certificate
from support.daemons import read_output_lines, wait_until
from support.kubernetes import render_manifests
from tidemill_core.sizes import MB

pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("docker")]

# Lower than the manifest's limit, so that a task reaches it quickly.
MEMORY_LIMIT_BYTES = 1024 * MB
OOM_COUNTER_FILES = "/sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control"


def start_pod(engine, workload, secret_directory, cleanup, extra_mounts=(), **options):
    """Start the only container of `workload`. Secrets are subdirectories of `secret_directory`."""
    pod = workload["spec"]["template"]["spec"]
    [container] = pod["containers"]
    secrets = {volume["name"]: volume.get("secret") for volume in pod["volumes"]}
    mounts, writable_paths = list(extra_mounts), []
    for mount in container["volumeMounts"]:
        if secret := secrets.get(mount["name"]):
            mounts.append(f"{secret_directory / secret['secretName']}:{mount['mountPath']}:ro")
        else:
            writable_paths.append(mount["mountPath"])
    security = pod["securityContext"] | container["securityContext"]
    started = engine.api.containers.run(
        "tidemill",
        container["args"],
        detach=True,
        environment={entry["name"]: entry["value"] for entry in container["env"]},
        user=f"{security['runAsUser']}:{security['runAsGroup']}",
        read_only=security["readOnlyRootFilesystem"],
        cap_drop=security["capabilities"]["drop"],
        init=pod.get("shareProcessNamespace", False),
        volumes=mounts,
        tmpfs=dict.fromkeys(writable_paths, "exec,mode=777"),
        **options,
    )
    cleanup.callback(started.remove, force=True)
    cleanup.callback(lambda: print(started.logs().decode()))
    return started


@pytest.fixture(scope="module")
def pods(engine, clone, tmp_path_factory):
    manifests = render_manifests("autoscaling")
    directory = tmp_path_factory.mktemp("pods")
    directory.chmod(0o755)
    for name in ("tidemill-token", "tidemill-web-tls"):
        (directory / name).mkdir()
    certificate = directory / "tidemill-web-tls/tls.crt"
    write_certificate(certificate, certificate.with_name("tls.key"))
    subprocess.run(
        ["docker", "build", "--quiet", "--tag=tidemill", clone],
        env=os.environ | engine.variables,
        check=True,
    )
    with ExitStack() as cleanup:
        network = engine.api.networks.create("tidemill-pods-test")
        cleanup.callback(network.remove)
        coordinator = start_pod(
            engine,
            manifests["StatefulSet", "coordinator"],
            directory,
            cleanup,
            network=network.name,
            # The Service's name.
            hostname="coordinator",
            ports={7070: ("127.0.0.1", 17070), 7080: ("127.0.0.1", 17080)},
        )
        wait_until(lambda: b"Listening on" in coordinator.logs())
        [command] = re.findall(
            r"-- (tidemill token .*)\)", (clone / "docs/deployment.md").read_text()
        )
        token = coordinator.exec_run(command).output.decode()
        (directory / "tidemill-token/token").write_text(token)
        worker = start_pod(
            engine,
            manifests["Deployment", "worker"],
            directory,
            cleanup,
            [f"{directory}:{directory}"],
            network=network.name,
            nano_cpus=2 * 10**9,
            mem_limit=MEMORY_LIMIT_BYTES,
            memswap_limit=MEMORY_LIMIT_BYTES,
        )
        address = cleanup.enter_context(engine.forward_port(17070))
        client = cleanup.enter_context(tm.connect(address, token=token))
        wait_until(client.workers)
        yield SimpleNamespace(
            manifests=manifests,
            directory=directory,
            certificate=certificate,
            token=token.strip(),
            client=client,
            coordinator=coordinator,
            worker=worker,
            web_address=cleanup.enter_context(engine.forward_port(17080)),
        )


def get_page(pods, path, headers):
    context = ssl.create_default_context(cafile=pods.certificate)
    context.check_hostname = False
    with closing(HTTPSConnection(pods.web_address, context=context)) as connection:
        connection.request("GET", path, headers={"Host": "coordinator.tidemill.svc", **headers})
        response = connection.getresponse()
        return response.status, response.read().decode()


def list_probes(workload):
    """Return each probe's action with its port number."""
    [container] = workload["spec"]["template"]["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    probes = [probe for name, probe in container.items() if name.endswith("Probe")]
    actions = [probe.get("httpGet") or probe["tcpSocket"] for probe in probes]
    assert actions
    return [(action, ports[action["port"]]) for action in actions]


def test_probes_succeed_and_log_nothing(pods):
    log = pods.coordinator.logs() + pods.worker.logs()

    for action, port in list_probes(pods.manifests["StatefulSet", "coordinator"]):
        assert (action["scheme"], port) == ("HTTPS", 7080)
        assert get_page(pods, action["path"], {})[0] == 200
    for _, port in list_probes(pods.manifests["Deployment", "worker"]):
        probe = ["bash", "-c", f": </dev/tcp/{pods.worker.id[:12]}/{port}"]
        assert pods.coordinator.exec_run(probe).exit_code == 0

    assert pods.coordinator.logs() + pods.worker.logs() == log


def test_autoscaler_metrics_are_positive_while_tasks_wait(pods):
    metrics = pods.manifests["HorizontalPodAutoscaler", "worker"]["spec"]["metrics"]
    run = BlockedJobRun(pods.client, pods.directory / "metrics", "map", split_size=500)
    wait_until(lambda: len(run.get_blocked_tasks()) == 2)

    def are_all_positive():
        _, text = get_page(pods, "/metrics", {"Authorization": f"Bearer {pods.token}"})
        values = dict(re.findall(r"^(\w+)\S* (\S+)$", text, re.MULTILINE))
        return all(float(values[metric["external"]["metric"]["name"]]) for metric in metrics)

    wait_until(are_all_positive)
    run.release_barrier()
    run.wait_and_verify()


@pytest.mark.parametrize(
    "mapper",
    [
        lambda offset, line: [(None, len(line * 2**32))],
        lambda offset, line: [(None, subprocess.call(["python", "-c", "list(range(10**8))"]))],
    ],
    ids=["one_allocation", "many_allocations_in_child_process"],
)
def test_oversized_task_is_killed_before_kernel_limit(pods, mapper, tmp_path, request):
    (tmp_path / "input").write_text("x")
    other_run = BlockedJobRun(pods.client, pods.directory / request.node.name, "map", once=True)
    wait_until(other_run.get_blocked_tasks)
    [blocked_pid] = other_run.get_blocked_tasks()

    job = pods.client.submit(tm.Job(mapper=mapper), tmp_path / "input", tmp_path / "out")

    assert job.wait().failure.kind == "out_of_memory"
    # With memory.oom.group, any kill by the kernel would have included the worker.
    counters = pods.worker.exec_run(f"cat {OOM_COUNTER_FILES}").output.decode()
    assert re.findall(r"^oom_kill (\d+)$", counters, re.MULTILINE) == ["0"]
    assert pods.worker.exec_run(f"test -d /proc/{blocked_pid}").exit_code == 0
    other_run.release_barrier()
    other_run.wait_and_verify()


def test_page_cache_does_not_count_towards_limit(pods, tmp_path):
    (tmp_path / "input").write_text("x")
    sparse_file = pods.directory / "sparse"
    with sparse_file.open("wb") as file:
        file.truncate(MEMORY_LIMIT_BYTES)

    def count_bytes(offset, line):
        with open(sparse_file, "rb") as file:
            yield "bytes", sum(map(len, iter(lambda: file.read(2**20), b"")))

    pods.client.run(tm.Job(mapper=count_bytes), tmp_path / "input", tmp_path / "out")

    assert read_output_lines(tmp_path / "out") == [f"bytes\t{MEMORY_LIMIT_BYTES}"]


def test_worker_drains_within_grace_period(pods):
    pod = pods.manifests["Deployment", "worker"]["spec"]["template"]["spec"]
    drain_seconds = re.search(r"--drain-timeout=(\d+)", str(pod["containers"][0]["args"]))[1]
    run = BlockedJobRun(pods.client, pods.directory / "drain", "reduce")
    wait_until(lambda: len(run.get_blocked_tasks()) == 2)

    pods.worker.kill("SIGTERM")
    wait_until(lambda: b"draining" in pods.worker.logs())
    run.release_barrier()

    run.wait_and_verify()
    assert pods.worker.wait()["StatusCode"] == 0
    assert pod["terminationGracePeriodSeconds"] > int(drain_seconds)
