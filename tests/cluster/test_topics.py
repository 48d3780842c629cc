"""A cluster's topics are created safely on any Kafka, or the reason is given."""

import uuid

import pytest
from kafka.admin import ConfigResource, ConfigResourceType

from evald.cluster.preflight import prepare_topics
from evald.errors import EvaldError
from evald.kafka.problems import UnreadableError
from evald.kafka.tasks import admin
from tests.cluster.nodes import Nodes
from tests.kafka.reading import kafka_config, monitor, parse_config
from tests.kafka.running import caught_up, soon
from tests.servers.kafka import Broker, ManagedBroker, OldBroker, three_brokers
from tests.simulation.rig import empty_store

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
LONG_MAX = 2**63 - 1
KAFKA_DEFAULTS = {
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
}


@pytest.fixture(scope="module")
def managed(tmp_path_factory):
    with ManagedBroker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


def prepare(broker, name):
    config = {
        "kafka": {"bootstrap_servers": broker.bootstrap},
        "cluster": {"shards": 2, "name": name},
        "monitors": {"m": {"predictions": {"http": True}, "wait": "1h"}},
    }
    prepare_topics(parse_config(config), empty_store())


def settings_of(broker, topic):
    """Returns the settings that the topic was created with."""
    with broker.admin() as client:
        resource = ConfigResource(ConfigResourceType.TOPIC, topic)
        found = client.describe_configs([resource], config_filter="all")["topic"][topic]
    return {k: s["value"] for k, s in found.items() if s["config_source"] == "DYNAMIC_TOPIC_CONFIG"}


def replica_counts(broker, name):
    with broker.admin() as client:
        topics = [t for t in client.describe_topics() if t["name"].startswith(f"{name}.")]
    return {len(p["replica_nodes"]) for topic in topics for p in topic["partitions"]}


STATE_SETTINGS = {
    "cleanup.policy": "compact",
    "delete.retention.ms": str(7 * DAY_MS),
    "max.compaction.lag.ms": str(DAY_MS),
    "min.compaction.lag.ms": "60000",
    "min.insync.replicas": "1",
}


@pytest.mark.parametrize(
    ("service", "state_settings", "status_retention_ms"),
    [
        (
            "apache",
            STATE_SETTINGS | {"segment.bytes": "16777216", "segment.ms": "3600000"},
            HOUR_MS,
        ),
        (
            "confluent",
            STATE_SETTINGS | {"segment.bytes": "52428800", "segment.ms": "14400000"},
            HOUR_MS,
        ),
        ("redpanda", STATE_SETTINGS | {"segment.bytes": "16777216"}, DAY_MS),
        ("msk", {"cleanup.policy": "compact"}, HOUR_MS),
        ("unexplained", STATE_SETTINGS, HOUR_MS),
    ],
)
def test_topics_get_the_best_settings_that_a_service_accepts(
    managed, service, state_settings, status_retention_ms
):
    for _ in ("creating the topics", "finding them"):
        prepare(managed, service)
    assert settings_of(managed, f"{service}.m.state") == state_settings
    assert settings_of(managed, f"{service}.nodes")["retention.ms"] == str(status_retention_ms)
    for topic in ("batches", "posted"):
        settings = settings_of(managed, f"{service}.m.{topic}")
        assert (settings["retention.ms"], settings["retention.bytes"]) == ("-1", "-1")


def test_a_node_works_on_the_strictest_service(managed, tmp_path):
    topic = managed.create_topic()
    managed.produce(topic, [{"score": 0.9, "label": 1}])
    with Nodes(tmp_path, managed.bootstrap, 1, m=monitor(topic)) as nodes:
        nodes.cluster["name"] = "msk.running"
        assert caught_up(nodes.all[0].start()).value("evald_pairs") == 1
        assert "a replication factor of 1, because Kafka has only 1" in nodes.all[0].log


def test_a_setting_that_protects_the_state_is_never_dropped(managed):
    with pytest.raises(EvaldError, match=r"retention\.ms must not be unlimited") as failure:
        prepare(managed, "finite")
    assert "grant" not in str(failure.value)
    with managed.admin() as client:
        assert "finite.m.batches" not in client.list_topics()


COMPACT = {"cleanup_policy": "compact"}
BOTH = {"cleanup_policy": "compact,delete"}


@pytest.mark.parametrize(
    ("topic", "settings", "fix"),
    [
        ("state", COMPACT | {"delete_retention_ms": 30 * DAY_MS}, None),
        ("state", COMPACT | {"retention_ms": 1}, None),
        ("state", BOTH | {"retention_ms": -1}, None),
        ("batches", {"retention_ms": LONG_MAX, "retention_bytes": LONG_MAX}, None),
        ("state", COMPACT | {"delete_retention_ms": DAY_MS - 1}, f"delete.retention.ms={DAY_MS}"),
        ("state", BOTH | {"retention_ms": 365 * DAY_MS}, "retention.ms=-1"),
        ("state", {"cleanup_policy": "delete"}, "cleanup.policy=compact"),
        ("batches", {"retention_bytes": 2**40}, "retention.bytes=-1"),
        ("batches", BOTH, "cleanup.policy=delete"),
    ],
)
def test_an_existing_topic_is_refused_only_if_it_is_less_safe(managed, topic, settings, fix):
    name = uuid.uuid4().hex
    managed.create_topic({"state": 5, "batches": 8}[topic], name=f"{name}.m.{topic}", **settings)
    if fix:
        with pytest.raises(EvaldError, match=f"--add-config {fix}$"):
            prepare(managed, name)
    else:
        prepare(managed, name)


def test_topics_get_three_replicas_while_a_broker_of_kafka_3_7_is_down(tmp_path, caplog):
    with three_brokers(tmp_path, KAFKA_DEFAULTS, OldBroker) as (first, _, third):
        prepare(first, "before")  # Kafka creates its internal topics only if all three are up.
        assert soon(lambda: admin._has_coordinators(kafka_config(first.bootstrap), "x"))
        first.create_topic(5, name="old.m.state", replicas=1, **COMPACT)
        third.stop()
        soon(lambda: first.count_brokers() == 2)
        prepare(first, "during")
        # A broker lists a new topic a moment after the controller has created it.
        assert soon(lambda: replica_counts(first, "during")) == {3}
        assert soon(lambda: settings_of(first, "during.m.state").get("min.insync.replicas")) == "2"
        assert "replica" not in caplog.text

        prepare(first, "old")
        assert "fewer than 2 replicas" in caplog.text


def test_no_topic_is_created_until_kafka_has_the_brokers_that_it_expects(tmp_path):
    """A single broker with Kafka's defaults looks the same as the first of three to start."""
    with (
        Broker(tmp_path / "kafka", KAFKA_DEFAULTS) as broker,
        Nodes(tmp_path, broker.bootstrap, 1, m=monitor(broker.create_topic())) as nodes,
    ):
        node = nodes.all[0].start()
        soon(lambda: "Kafka cannot provide the transactions" in node.log)
        cause = "1 running broker, which is too few for offsets.topic.replication.factor=3 and "
        assert f"{cause}transaction.state.log.replication.factor=3." in node.log
        assert "replication.factor=1 and transaction.state.log.min.isr=1 in" in node.log
        assert replica_counts(broker, nodes.name) == set()

        broker.kill()
        broker.properties |= dict.fromkeys(KAFKA_DEFAULTS, 1) | {"default.replication.factor": 3}
        broker.start()
        with pytest.raises(UnreadableError, match="need 3 replicas, and Kafka has 1 running"):
            prepare(broker, "waiting")
        assert replica_counts(broker, "waiting") == set()

        broker.kill()
        del broker.properties["default.replication.factor"]
        broker.start()
        caught_up(node)
