"""What the feed says about itself."""

from collections.abc import Mapping

from evald.snapshot import Metric, Sample

SOURCE_UP = Metric("evald_source_up", "1 if every topic is reachable and readable.")
CONSUMER_LAG = Metric("evald_consumer_lag_records", "Offsets still to be read.", ("topic",))


def health(problem: str | None, lags: Mapping[str, int]) -> list[Sample]:
    lag_samples = [CONSUMER_LAG.sample(lag, topic) for topic, lag in lags.items()]
    return [SOURCE_UP.sample(problem is None), *lag_samples]
