"""Which monitors keep their windows in memory: those that last had news. The others rest."""

from evald.pipeline import Pipeline

MOST_AWAKE = 32


class Awake:
    def __init__(self) -> None:
        self._pipelines: dict[Pipeline, None] = {}  # the longest without news first

    def note_news(self, pipeline: Pipeline) -> None:
        self._pipelines.pop(pipeline, None)
        self._pipelines[pipeline] = None
        if len(self._pipelines) > MOST_AWAKE:
            del self._pipelines[oldest := next(iter(self._pipelines))]
            oldest.rest()

    def note_reading(self, pipeline: Pipeline) -> None:
        if pipeline not in self._pipelines:
            pipeline.rest()
