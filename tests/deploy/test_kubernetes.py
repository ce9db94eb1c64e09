"""The Kubernetes manifests on a real API server. See also tests/docker/test_pods.py."""

import json

import pytest

from support.daemons import wait_until
from support.kubernetes import MANIFESTS, run_control_plane


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    with run_control_plane(tmp_path_factory.mktemp("kubernetes")) as connected:
        connected.get_output("apply", "--validate=strict", "-k", MANIFESTS / "base")
        yield connected


def list_pods(kubectl, selector):
    labels = ",".join(f"{name}={value}" for name, value in selector.items())
    return json.loads(kubectl.get_output("get", "pods", "-l", labels, "-ojson"))["items"]


def get_spec(kubectl, name):
    return json.loads(kubectl.get_output("get", name, "-ojson"))["spec"]


def test_pods_are_admitted_and_workers_scale(kubectl):
    coordinators = get_spec(kubectl, "service/coordinator")["selector"]
    workers = get_spec(kubectl, "poddisruptionbudget/worker")["selector"]["matchLabels"]
    wait_until(lambda: len(list_pods(kubectl, coordinators)) == 1)
    wait_until(lambda: len(list_pods(kubectl, workers)) == 3)

    kubectl.get_output("scale", "deployment/worker", "--replicas=6")

    wait_until(lambda: len(list_pods(kubectl, workers)) == 6)


def test_namespace_rejects_pod_that_may_run_as_root(kubectl):
    spec = get_spec(kubectl, "deployment/worker")["template"]["spec"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "root"}, "spec": spec}
    spec["securityContext"] |= {"runAsNonRoot": False, "runAsUser": 0}
    wait_until(lambda: kubectl.run("get", "serviceaccount/default").returncode == 0)

    result = kubectl.run("create", "-f-", stdin=json.dumps(pod))

    assert 'violates PodSecurity "restricted' in result.stderr and result.returncode == 1


def test_autoscaling_overlay_is_accepted(kubectl):
    kubectl.get_output("apply", "--validate=strict", "-k", MANIFESTS / "autoscaling")

    target = get_spec(kubectl, "horizontalpodautoscaler/worker")["scaleTargetRef"]
    assert get_spec(kubectl, f"{target['kind']}/{target['name']}")["replicas"] == 1
