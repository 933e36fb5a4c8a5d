"""The manifests, against a real API server and job controller."""

import json
import os
import re
import subprocess
from base64 import b64decode
from contextlib import ExitStack

import graphs
import pytest
import yaml
from cluster import SETTINGS
from hosts import ROOT, require, until

from benchmarks.s3 import PARTS, free_ports, running

pytestmark = [pytest.mark.slow, pytest.mark.cluster]
FOLDERS = sorted(path.parent for path in ROOT.glob("k8s/*/*/kustomization.yaml"))


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    require((PARTS / "kube-apiserver").exists(), "Kubernetes is missing: run launch/test-parts.sh")
    folder, (client, peer, api) = tmp_path_factory.mktemp("kubernetes"), free_ports(3)
    etcd, server, key, config = (
        f"http://127.0.0.1:{client}",
        f"https://127.0.0.1:{api}",
        folder / "key",
        folder / "config",
    )
    subprocess.run(["openssl", "genrsa", "-out", key], check=True, capture_output=True)
    (folder / "tokens").write_text("token,admin,1,system:masters\n")
    access = {
        "clusters": [{"name": "c", "cluster": {"server": server, "insecure-skip-tls-verify": True}}],
        "users": [{"name": "u", "user": {"token": "token"}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
    }
    config.write_text(json.dumps(access | {"current-context": "x"}))

    def call(*words, text=None, check=True):
        command = [PARTS / "kubectl", f"--kubeconfig={config}", f"--cache-dir={folder}/cache", *words]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    with ExitStack() as stack:

        def start(name, options):
            arguments = (f"--{option}={value}" for option, value in options.items())
            stack.enter_context(running(PARTS / name, *arguments, log=folder / f"{name}.log"))

        urls = {
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": f"http://127.0.0.1:{peer}",
        }
        start("etcd", urls | {"data-dir": folder / "etcd"})
        start(
            "kube-apiserver",
            {
                "etcd-servers": etcd,
                "cert-dir": folder / "certificates",
                "secure-port": api,
                "bind-address": "127.0.0.1",
                "advertise-address": "127.0.0.1",
                "endpoint-reconciler-type": "none",
                "service-cluster-ip-range": "10.96.0.0/24",
                "service-account-key-file": key,
                "service-account-signing-key-file": key,
                "service-account-issuer": server,
                "token-auth-file": folder / "tokens",
            },
        )
        until(lambda: call("get", "namespace", "default", check=False), pause=0.5)
        start(
            "kube-controller-manager",
            {"kubeconfig": config, "leader-elect": "false", "secure-port": 0, "controllers": "job,serviceaccount"},
        )
        call("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
        yield call


def render(kubectl, folder, is_ray_job=False):
    objects = yaml.safe_load_all(kubectl("kustomize", folder))
    return yaml.safe_dump_all(found for found in objects if (found["kind"] == "RayJob") == is_ray_job)


def dry_run(kubectl, text, check=True):
    return kubectl("apply", "--dry-run=server", "--validate=strict", "-f-", text=text, check=check)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_the_api_server_accepts_the_manifests(folder, kubectl):
    text = render(kubectl, folder)
    assert dry_run(kubectl, text).count("created") == text.count("\nkind:")
    assert "networkpolicy" not in dry_run(kubectl, text.replace("podSelector", "podSelectors"), check=False)


@pytest.mark.skipif("KUBERAY_CRD" not in os.environ, reason="KUBERAY_CRD must name KubeRay's ray.io_rayjobs.yaml")
def test_kuberays_schema_accepts_the_ray_jobs(kubectl):
    kubectl("apply", "--server-side", "-f", os.environ["KUBERAY_CRD"])
    until(lambda: kubectl("wait", "--for=condition=established", "crd/rayjobs.ray.io", check=False))
    for folder in (folder for folder in FOLDERS if "ray-job" in folder.name):
        assert "created" in dry_run(kubectl, render(kubectl, folder, is_ray_job=True))


def run_pod(kubectl, pod, host):
    """Do on a test host what a kubelet would do for the pod."""

    def data(kind, name):
        return json.loads(kubectl("get", kind, name, "-ojson"))["data"]

    (container,), environment = pod["spec"]["containers"], {}
    for source in container["envFrom"]:
        if "secretRef" in source:
            environment |= {k: b64decode(v).decode() for k, v in data("secret", source["secretRef"]["name"]).items()}
        else:
            environment |= data("configmap", source["configMapRef"]["name"])
    fields = {"status.podIP": host.address} | {
        f"metadata.{kind}['{key}']": value
        for kind in ("labels", "annotations")
        for key, value in pod["metadata"].get(kind, {}).items()
    }
    for variable in container.get("env", []):
        environment[variable["name"]] = variable.get("value") or fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    for mount in container["volumeMounts"]:
        if source := volumes[mount["name"]].get("configMap"):
            (folder := host.etc / mount["mountPath"].removeprefix("/etc/")).mkdir()
            for name, text in data("configmap", source["name"]).items():
                (folder / name).write_text(text)
    words = container["command"] + container.get("args", [])
    return host.start(
        *(re.sub(r"\$\((\w+)\)", lambda m: environment[m[1]], word) for word in words), environment=environment
    )


def test_the_jobs_own_pods_import_and_train_on_two_hosts(kubectl, site, unbroken_job):
    hosts, bucket = site
    places = {name.upper(): f"{bucket.url}/{name}.tsv" for name in unbroken_job.splits}
    for name, triples in unbroken_job.splits.items():
        bucket.client.pipe_file(places[name.upper()], graphs.tsv(triples).encode())
    kubectl(
        "create",
        "secret",
        "generic",
        "kgdist-storage",
        *(f"--from-literal={k}={v}" for k, v in bucket.environment.items()),
    )
    for folder in ("base/import", "overlays/indexed-job-cpu"):
        kubectl("apply", "-k", ROOT / "k8s" / folder)

    def edit(name, data):
        kubectl("patch", "configmap", name, "-p", json.dumps({"data": data}))

    def pods(job, count):
        found = json.loads(kubectl("get", "pods", "-ojson", f"-lbatch.kubernetes.io/job-name={job}"))["items"]
        return len(found) == count and found

    edit("kgdist-config", {"train.yaml": json.dumps(SETTINGS)})
    edit("kgdist-places", places | {"DATASET": f"{bucket.url}/imported", "RUN": f"{bucket.url}/run"})
    run_pod(kubectl, until(lambda: pods("kgdist-import", 1), pause=0.5)[0], hosts[0]).succeed()
    assert json.loads(bucket.client.cat_file(f"{bucket.url}/imported/dataset.json"))["triples"]["test"] == 200

    edit("kgdist-places", {"DATASET": f"{bucket.url}/data"})  # partitioned like the unbroken job's
    placed = list(zip(until(lambda: pods("kgdist-train", 2), pause=0.5), hosts, strict=True))
    service = json.loads(kubectl("get", "service", "kgdist-train", "-ojson"))
    assert all(service["spec"]["selector"].items() <= pod["metadata"]["labels"].items() for pod, _ in placed)
    assert {pod["spec"]["serviceAccountName"] for pod, _ in placed} == {"kgdist"}
    for host in hosts:  # the headless Service's names
        with (host.etc / "hosts").open("a") as file:
            file.writelines(
                f"{on.address} {pod['spec']['hostname']}.{pod['spec']['subdomain']}\n" for pod, on in placed
            )
    for job in [run_pod(kubectl, pod, host) for pod, host in placed]:
        job.succeed()
    bucket.assert_same_bits()
