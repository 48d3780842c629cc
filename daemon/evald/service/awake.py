"""Which monitors keep their windows in memory: those that last had news. The others rest."""

from evald.pipeline import Pipeline

MOST_AWAKE = 16


class Awake:
    def __init__(self) -> None:
        self._with_news: dict[Pipeline, None] = {}  # the longest ago first
        self._stirred: set[Pipeline] = set()

    def note_news(self, pipeline: Pipeline) -> None:
        self._with_news.pop(pipeline, None)
        self._with_news[pipeline] = None
        if len(self._with_news) > MOST_AWAKE:
            del self._with_news[oldest := next(iter(self._with_news))]
            self._stirred.add(oldest)

    def note_reading(self, pipeline: Pipeline) -> None:
        self._stirred.add(pipeline)

    def rest_the_others(self) -> None:
        """Best straight after a checkpoint, as only what is in the store can be let go."""
        for pipeline in self._stirred.difference(self._with_news):
            pipeline.rest()
        self._stirred.clear()
