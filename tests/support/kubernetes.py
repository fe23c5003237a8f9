"""A real Kubernetes control plane on loopback, with the example's manifests applied.

Tests that use it belong to the xdist group `kubernetes`.
"""

import http.client
import json
import os
import ssl
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import trustme
import yaml

from support.docs import CHECKOUT
from support.programs import free_port, is_listening, program, running
from support.project import PATIENCE_S, until

ADMIN_TOKEN = "admin-token"
MANIFESTS = CHECKOUT / "examples/deploy/kubernetes.yaml"
TASKS = "evflow-tasks"  # their namespace


class Cluster:
    def __init__(self, folder):
        self.folder, self.port, self._etcd_port = folder, free_port(), free_port()
        self._api_server = ExitStack()
        authority = trustme.CA(key_type=trustme.KeyType.RSA)
        authority.cert_pem.write_to_path(folder / "authority.pem")
        authority.private_key_pem.write_to_path(folder / "accounts.key")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        (folder / "tokens.csv").write_text(f"{ADMIN_TOKEN},admin,1,system:masters\n")
        self._tls = ssl.create_default_context(cafile=folder / "authority.pem")
        self.admin_config = self.kubeconfig("admin", ADMIN_TOKEN, "default")

    def kubeconfig(self, name, token, namespace):
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": "authority.pem"}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
            "current-context": "test",
        }
        (path := self.folder / f"{name}.kubeconfig").write_text(yaml.safe_dump(config))
        return path

    # The programs

    def etcd(self):
        clients, peers = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{free_port()}"
        command = [program("etcd"), "--data-dir", self.folder / "etcd", "--unsafe-no-fsync"]
        command += ["--listen-client-urls", clients, "--advertise-client-urls", clients, "--listen-peer-urls", peers]
        return running(command, self.folder / "etcd.log", lambda: is_listening(self._etcd_port))

    def start_api_server(self):
        flags = {
            "etcd-servers": f"http://127.0.0.1:{self._etcd_port}",
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.0.0.0/24",
            "tls-cert-file": "server.pem",
            "tls-private-key-file": "server.pem",
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
            "service-account-issuer": f"https://127.0.0.1:{self.port}",
        }
        command = [program("kube-apiserver"), *(f"--{name}={value}" for name, value in flags.items())]
        process = running(command, self.folder / "api.log", lambda: is_listening(self.port), cwd=self.folder)
        self._api_server.callback(self._api_server.enter_context(process).kill)
        until(self._is_ready)

    def kill_api_server(self):
        self._api_server.close()

    def controllers(self):
        command = [program("kube-controller-manager"), f"--kubeconfig={self.admin_config}", "--secure-port=0"]
        command += ["--leader-elect=false", "--controllers=serviceaccount,resourcequota,deployment,replicaset"]
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        return running(command, self.folder / "controllers.log", lambda: self.request("GET", account)[0] == 200)

    def _is_ready(self):
        with suppress(OSError):
            return self.request("GET", "/readyz")[0] == 200

    # The API

    def open(self, method, path, body=None, token=ADMIN_TOKEN):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {token}", "Content-Type": kind, "Connection": "close"}
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, timeout=PATIENCE_S, context=self._tls)
        connection.request(method, path, body and json.dumps(body), headers)
        return connection.getresponse()

    def request(self, method, path, body=None, token=ADMIN_TOKEN):
        with closing(self.open(method, path, body, token)) as response:
            text = response.read()
        return response.status, json.loads(text) if "json" in response.headers.get_content_type() else text

    def call(self, method, path, body=None):
        status, reply = self.request(method, path, body)
        assert status < 300, reply
        return reply

    def kubectl(self, *arguments, **options):
        command = [program("kubectl"), f"--kubeconfig={self.admin_config}", f"--cache-dir={self.folder}/cache"]
        options |= {"env": {"PATH": os.defpath}, "timeout": PATIENCE_S}
        done = subprocess.run([*command, *arguments], capture_output=True, text=True, check=False, **options)
        assert (done.returncode, done.stderr) == (0, "")  # where warnings go
        return done.stdout

    def apply_example(self):
        """Sets `env` to that of the example's server, with the same rights, for a server outside the cluster."""
        self.kubectl("apply", "--validate=strict", f"--filename={MANIFESTS}")
        until(lambda: self.request("GET", f"/api/v1/namespaces/{TASKS}/serviceaccounts/default")[0] == 200)
        (pod,) = until(lambda: self.call("GET", "/api/v1/namespaces/evflow/pods")["items"])
        (server,) = pod["spec"]["containers"]
        self.server_pod, self.env = pod, {each["name"]: each["value"] for each in server["env"]}
        del self.env["EVFLOW_SERVER_URL"]  # there is no Service to carry it

        template = Path(self.env["EVFLOW_KUBERNETES_POD_TEMPLATE"])
        (mount,) = (each for each in server["volumeMounts"] if each["mountPath"] == str(template.parent))
        (volume,) = (each for each in pod["spec"]["volumes"] if each["name"] == mount["name"])
        files = self.call("GET", f"/api/v1/namespaces/evflow/configmaps/{volume['configMap']['name']}")["data"]
        (copy := self.folder / template.name).write_text(files[template.name])

        account = pod["spec"]["serviceAccountName"]
        self.server_token = self.kubectl("create", "token", account, "--namespace=evflow").strip()
        config = self.kubeconfig("server", self.server_token, "evflow")
        self.env |= {"EVFLOW_KUBERNETES_POD_TEMPLATE": str(copy), "EVFLOW_KUBERNETES_CONFIG": str(config)}


@contextmanager
def running_cluster(folder):
    cluster = Cluster(folder)
    with cluster.etcd(), ExitStack() as stack:
        stack.callback(cluster.kill_api_server)
        cluster.start_api_server()
        with cluster.controllers():
            cluster.apply_example()
            yield cluster
