"""Finds incidents, drift and faults of the feed in a monitor's history.

The detectors are functions of the history, and their only stored state is the log of incidents.
docs/methods states the models. These terms are used throughout the package:

- A *counter* is a set of errors that is counted together, such as those of one confusion cell.
- The *reference* is what was learned from past weeks about a counter or a decision. It gives the
  *expected* count, which a test compares with the *observed* one.
- *Burstiness* is a count's variance divided by its mean. It is 1 for independent events, and about
  3 if events come three at a time. So a count divided by it is a count of independent bursts.
- An *evaluation time* is a bucket boundary at which the tests are run.
- A *band* is a range of label delays, and an *octave* is a range of amounts.

Rows of the history have a `count`, a sum of weights `w`, and a sum of weight × amount `wa`.
"""
