"""The one kind of failure that is the user's to mend."""


class EvaldError(Exception):
    """Its message names the cause and the way out, and is shown without a traceback."""
