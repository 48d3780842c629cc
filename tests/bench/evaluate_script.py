"""Does the job of pandas_script.py with `evald.evaluate`, from the same data frames.

python evaluate_script.py PREDICTIONS OUTCOMES SETTINGS_AS_JSON
"""

import json
import sys

import pandas as pd

import evald

if __name__ == "__main__":
    *paths, settings = sys.argv[1:]
    report = evald.evaluate(*map(pd.read_parquet, paths), **json.loads(settings))
    print(report.pairs, report.cost)
