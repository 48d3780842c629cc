"""Tests the Kubernetes manifests, as kustomize builds them."""

import re
import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from evald.service.web import connections
from tests.deploy.files import (
    DEPLOY,
    ROOT,
    VERSION,
    config_path_in,
    image_instruction,
    load_evald_config,
    output_of,
    read_yaml,
)
from tests.web.rig import Rig, configure


def build(folder):
    """Returns the objects by their kind, except for the second Service, which goes by its name."""
    documents = YAML(typ="safe").load_all(output_of("kustomize", "build", folder))
    objects = {}
    for document in documents:
        name = document["metadata"]["name"]
        objects[name if name == "evald-status" else document["kind"]] = document
    return objects


@pytest.fixture(scope="module")
def objects():
    return build(DEPLOY / "kubernetes")


@pytest.fixture
def pod(objects):
    return objects["Deployment"]["spec"]["template"]


def test_the_prometheus_rule_is_current():
    rule = read_yaml("kubernetes/prometheusrule.yaml")
    assert rule["spec"] == read_yaml("prometheus/rules.yml"), "run `make prometheus-rule`"


def test_the_state_has_one_writer(objects):
    deployment = objects["Deployment"]["spec"]
    assert (deployment["replicas"], deployment["strategy"]["type"]) == (1, "Recreate")


def test_the_pod_finds_a_valid_config_and_keeps_its_state_on_the_volume(objects, pod):
    [container] = pod["spec"]["containers"]
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    at = {Path(mount["mountPath"]): volumes[mount["name"]] for mount in container["volumeMounts"]}
    path = config_path_in(container["args"])
    assert at[path.parent]["configMap"]["name"] == objects["ConfigMap"]["metadata"]["name"]
    assert list(objects["ConfigMap"]["data"]) == [path.name]

    config = load_evald_config(DEPLOY / "kubernetes" / path.name)
    config.check_runnable()
    assert config.listen == ("0.0.0.0", container["ports"][0]["containerPort"])
    claim = at[config.state_dir.parent]["persistentVolumeClaim"]["claimName"]
    assert claim == objects["PersistentVolumeClaim"]["metadata"]["name"]


def test_the_service_has_the_pod_while_it_answers_and_prometheus_finds_it(objects, pod):
    service, monitor = objects["Service"], objects["ServiceMonitor"]["spec"]
    assert service["spec"]["selector"] == pod["metadata"]["labels"]
    assert "publishNotReadyAddresses" not in service["spec"]  # It would keep terminating pods.
    assert pod["spec"]["containers"][0]["readinessProbe"]["httpGet"]["path"] == "/healthz"
    assert monitor["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    [job] = read_yaml("prometheus/prometheus.yml")["scrape_configs"]
    assert service["metadata"]["labels"][monitor["jobLabel"]] == job["job_name"]


def test_the_pod_runs_as_the_images_user_who_is_not_root(pod):
    assert pod["spec"]["securityContext"]["runAsUser"] == int(image_instruction("USER")) != 0


def test_the_overlay_in_the_docs_replaces_the_image_the_config_and_the_size(tmp_path):
    shutil.copytree(DEPLOY / "kubernetes", tmp_path / "kubernetes")
    overlay = tmp_path / "production"
    overlay.mkdir()
    example = re.search(r"# deploy/production/[^`]+", (ROOT / "docs/guides/deploy.md").read_text())
    (overlay / "kustomization.yaml").write_text(example[0])
    (overlay / "evald.yaml").write_text("mine")

    objects = build(overlay)

    assert objects["ConfigMap"]["data"] == {"evald.yaml": "mine"}
    assert objects["PersistentVolumeClaim"]["spec"]["resources"]["requests"]["storage"] == "40Gi"
    [container] = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == f"registry.example.com/evald:{VERSION}"


def test_the_cluster_overlay_gives_each_of_three_nodes_a_disk_behind_the_one_service(pod):
    objects = build(DEPLOY / "kubernetes-cluster")
    assert objects.keys().isdisjoint({"Deployment", "PersistentVolumeClaim"})
    nodes = objects["StatefulSet"]["spec"]
    node_pod = nodes["template"]["spec"]
    assert (nodes["replicas"], nodes["serviceName"]) == (3, objects["Service"]["metadata"]["name"])
    assert objects["Service"]["spec"]["selector"] == nodes["selector"]["matchLabels"]
    [node], [daemon] = node_pod["containers"], pod["spec"]["containers"]
    assert {key for key in node | daemon if node.get(key) != daemon.get(key)} == {
        "lifecycle",
        "readinessProbe",
    }

    claimed = [claim["metadata"]["name"] for claim in nodes["volumeClaimTemplates"]]
    mounted = [mount["name"] for mount in node_pod["containers"][0]["volumeMounts"]]
    assert sorted(claimed + [volume["name"] for volume in node_pod["volumes"]]) == sorted(mounted)
    assert node_pod["volumes"][0]["configMap"]["name"] == objects["ConfigMap"]["metadata"]["name"]
    path = DEPLOY / "kubernetes-cluster/evald.yaml"
    assert objects["ConfigMap"]["data"] == {path.name: path.read_text()}
    (config := load_evald_config(path)).check_runnable()
    assert config.cluster.shards == 1


def test_nodes_leave_the_service_one_at_a_time_and_before_they_stop():
    objects = build(DEPLOY / "kubernetes-cluster")
    template = objects["StatefulSet"]["spec"]["template"]
    [node] = template["spec"]["containers"]
    assert "publishNotReadyAddresses" not in objects["Service"]["spec"]
    assert node["readinessProbe"]["httpGet"]["path"] == "/readyz"

    program, seconds = node["lifecycle"]["preStop"]["exec"]["command"]
    longest_connection = connections.RENEW_AFTER_SECONDS + connections.IDLE_TIMEOUT_SECONDS
    assert program == "sleep"
    assert longest_connection < int(seconds) < template["spec"]["terminationGracePeriodSeconds"]

    budget = objects["PodDisruptionBudget"]["spec"]
    assert budget["maxUnavailable"] == 1
    assert budget["selector"]["matchLabels"] == template["metadata"]["labels"]


def test_a_second_service_reaches_nodes_that_are_not_ready_and_is_not_scraped():
    objects = build(DEPLOY / "kubernetes-cluster")
    status = objects["evald-status"]
    assert status["spec"] == objects["Service"]["spec"] | {"publishNotReadyAddresses": True}
    assert "labels" not in status["metadata"]


@pytest.mark.parametrize("is_node", [True, False])
def test_only_a_node_asks_clients_to_renew_old_connections(monkeypatch, is_node):
    cluster = {"kafka": {"bootstrap_servers": "127.0.0.1:9092"}, "cluster": {"shards": 1}}
    with Rig(configure(**cluster if is_node else {})) as rig:
        monkeypatch.setattr(connections, "RENEW_AFTER_SECONDS", 3600)
        assert "Connection" not in rig.http.get("/metrics").headers
        monkeypatch.setattr(connections, "RENEW_AFTER_SECONDS", 0)
        assert rig.http.get("/metrics").headers.get("Connection") == ("close" if is_node else None)


@pytest.mark.parametrize("base", ["kubernetes", "kubernetes-cluster"])
def test_the_login_component_lets_prometheus_use_the_pods_secret(tmp_path, pod, base):
    for folder in DEPLOY.glob("kubernetes*"):
        shutil.copytree(folder, tmp_path / folder.name)
    (overlay := tmp_path / "production").mkdir()
    kustomization = f"resources: [../{base}]\ncomponents: [../kubernetes-login]"
    (overlay / "kustomization.yaml").write_text(kustomization)

    [endpoint] = build(overlay)["ServiceMonitor"]["spec"]["endpoints"]

    secret = pod["spec"]["containers"][0]["envFrom"][0]["secretRef"]["name"]
    assert endpoint["port"] == "http"
    assert endpoint["basicAuth"] == {
        "username": {"name": secret, "key": "SCRAPE_USER"},
        "password": {"name": secret, "key": "SCRAPE_PASSWORD"},
    }
