"""A real Kubernetes control plane on loopback, with no nodes."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support.certificates import write_certificate
from support.daemons import find_free_ports, wait_until
from support.requirements import require_dependency
from tidemill_proto.credentials import CERTIFICATE_NAME

MANIFESTS = Path(__file__).parents[2] / "deploy" / "kubernetes"
_SEARCH_PATH = f"/var/cache/tidemill-kubernetes/bin{os.pathsep}{os.environ['PATH']}"


def find_program(name):
    program = shutil.which(name, path=_SEARCH_PATH)
    require_dependency(program, f"{name}, from .ci/install.d/kubernetes")
    return program


class Kubectl:
    """Uses only `config`, and so never a developer's own cluster."""

    def __init__(self, config=os.devnull):
        self._command = [find_program("kubectl"), f"--kubeconfig={config}"]
        if config != os.devnull:
            self._command.append(f"--cache-dir={config.parent / 'cache'}")

    def run(self, *arguments, stdin=""):
        command = [*self._command, *map(str, arguments)]
        return subprocess.run(command, input=stdin, capture_output=True, text=True)

    def get_output(self, *arguments, stdin=""):
        """Return stdout. A warning, such as a Pod Security violation, fails the test."""
        result = self.run(*arguments, stdin=stdin)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout


def render_manifests(directory_name):
    """Return the objects of a kustomization by kind and name. This needs no server."""
    kubectl = Kubectl()
    documents = kubectl.get_output("kustomize", MANIFESTS / directory_name)
    to_json_lines = ["patch", "--local", "-f-", "--type=merge", "-p{}", r"-ojsonpath={@}{'\n'}"]
    objects = map(json.loads, kubectl.get_output(*to_json_lines, stdin=documents).splitlines())
    return {(item["kind"], item["metadata"]["name"]): item for item in objects}


@contextmanager
def run_control_plane(directory):
    """Yield a Kubectl for a new etcd, API server and controller manager."""
    etcd_port, peer_port, api_port = find_free_ports(3)
    etcd_url, peer_url = f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{peer_port}"
    certificate, key, config = directory / "cert.pem", directory / "key.pem", directory / "config"
    write_certificate(certificate, key)
    token = secrets.token_hex()
    (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    cluster = {
        "server": f"https://127.0.0.1:{api_port}",
        "certificate-authority": str(certificate),
        "tls-server-name": CERTIFICATE_NAME,
    }
    context = {"cluster": "test", "user": "admin", "namespace": "tidemill"}
    settings = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": context}],
        "current-context": "test",
    }
    config.write_text(json.dumps(settings))
    kubectl = Kubectl(config)

    with ExitStack() as cleanup:

        def start_program(name, *arguments):
            with (directory / f"{name}.log").open("w") as log:
                process = subprocess.Popen(
                    [find_program(name), *arguments], cwd=directory, stdout=log, stderr=log
                )
            cleanup.callback(process.wait)
            cleanup.callback(process.kill)
            return process

        start_program(
            "etcd",
            f"--listen-client-urls={etcd_url}",
            f"--advertise-client-urls={etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
        )
        api_server = start_program(
            "kube-apiserver",
            f"--etcd-servers={etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={api_port}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--service-account-issuer=https://tidemill.invalid",
            f"--service-account-key-file={certificate}",
            f"--service-account-signing-key-file={key}",
        )

        def is_ready():
            assert api_server.poll() is None, (directory / "kube-apiserver.log").read_text()
            return kubectl.run("get", "--raw=/readyz").returncode == 0

        wait_until(is_ready, 180)
        start_program(
            "kube-controller-manager",
            f"--kubeconfig={config}",
            "--secure-port=0",
            "--leader-elect=false",
            "--controllers=deployment,replicaset,statefulset,serviceaccount",
        )
        yield kubectl
