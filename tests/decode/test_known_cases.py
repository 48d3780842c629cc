"""Faults that users have reported in other evaluators, from raw messages to the scrape."""

from tests.decode.decoding import records, scrape

INLINE = {"outcomes": []}


def rejections(scraped, reason):
    return scraped.value("evald_rejected_events_total", stream="predictions", reason=reason)


def test_nan_score():
    pairs = zip([0, 1, 0, 1], [float("nan"), 0.7, 0.4, 0.9], strict=True)
    scraped = scrape(INLINE, records(*({"label": y, "score": s} for y, s in pairs)))
    assert (rejections(scraped, "out_of_range"), scraped.value("evald_roc_auc")) == (1, 1)


def test_text_against_number():
    scraped = scrape(INLINE, records(*({"label": str(p), "predicted": p} for p in [1, 0, 1])))
    assert (scraped.value("evald_pairs"), scraped.value("evald_accuracy")) == (3, 1)


def test_large_ids():
    scored = records({"id": 9007199254740992, "score": 0.1}, {"id": 9007199254740993, "score": 0.9})
    scraped = scrape({}, scored, records({"id": "9007199254740993", "label": 1}))
    assert (scraped.value("evald_pairs"), scraped.value("evald_accuracy")) == (1, 1)
    assert scraped.value("evald_waiting_events", stream="predictions") == 1


def test_poison_message():
    valid = {"score": 0.9, "label": 1}
    scraped = scrape(INLINE, records(valid, b'{"id":', None, valid))
    assert (scraped.value("evald_pairs"), rejections(scraped, "malformed")) == (2, 2)


def test_ambiguous_date():
    scraped = scrape(INLINE, records(*[{"score": 0.9, "label": 1, "time": "03-04-2024"}] * 3))
    assert rejections(scraped, "bad_time") == 3
    assert not scraped.value("evald_pairs")


def test_an_accent_spelled_two_ways_is_one_version_and_one_slice():
    composed, decomposed = "Z\u00fcrich", "Zu\u0308rich"
    events = ({"score": 0.9, "label": 1, "version": s, "city": s} for s in (composed, decomposed))
    scraped = scrape(INLINE | {"slices": ["city"]}, records(*events))
    assert scraped.value("evald_pairs", version=composed) == 2
    assert scraped.value("evald_slice_pairs", value=composed) == 2
