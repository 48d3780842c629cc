"""Defines the config file's sections as pydantic models, and loads the file into them.

`load.load_config` returns a `root.Config`, which holds one `monitor.Monitor` for each classifier
that is evaluated. A config that has loaded is immutable, and every name in it refers to something.

The docstrings of sections and fields are written for users, because they become the descriptions
in docs/reference. After changing one, run `make reference`.

Do not rename or reorder the sections or their fields. Their names are the keys that users write,
and digests of a config are stored, and compared between the nodes of a cluster.
"""
