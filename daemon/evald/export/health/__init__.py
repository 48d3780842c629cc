"""What is wrong with a monitor, in words, from its JSON report.

Each shipped alert has a notice with the same condition, less the time for which it must last.
tests/web/test_notices_agree_with_rules.py holds the two together. An absent figure is read as NaN,
so that no comparison with it holds, as in PromQL.
"""

from evald.export.health.feed import feed_notices
from evald.export.health.incidents import incident_notices
from evald.export.health.notice import Notice, Report
from evald.export.health.quality import quality_notices


def notices(report: Report, now: float | None, earlier: Report) -> list[Notice]:
    """Most urgent first. `now` is None for a saved report, and counters count from `earlier`."""
    found = [*incident_notices(report), *quality_notices(report)]
    feed = list(feed_notices(report, now, earlier))
    return sorted([*found, *feed], key=lambda notice: notice.tone != "bad")
