"""The half of `against_nannyml` that runs in NannyML's environment. It writes to a folder."""

import os
import sys
import warnings

os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"

import nannyml
import numpy as np
import pandas as pd

CHUNK, LATE = 5000, 3


def cbpe(known, unknown):
    estimator = nannyml.CBPE(
        y_pred_proba="score",
        y_pred="decision",
        y_true="truth",
        metrics=["business_value"],
        business_value_matrix=[[0, 1], [5, 0]],
        problem_type="classification_binary",
        chunk_size=CHUNK,
    )
    results = estimator.fit(known).estimate(unknown.drop(columns="truth").reset_index(drop=True))
    return results.filter(period="analysis").to_df()["business_value", "value"].to_numpy() / CHUNK


def write(name, loaded, columns, odds=1):
    reference, analysis, targets = loaded
    analysis = analysis.assign(**{columns[2]: targets[columns[2]].to_numpy()})
    rows = pd.concat([reference[columns], analysis[columns]], ignore_index=True)
    rows.columns = ["score", "decision", "truth"]
    rows["score"] = odds * rows.score / (odds * rows.score + 1 - rows.score)
    first, chunks = len(reference), len(analysis) // CHUNK
    rows = rows[: first + chunks * CHUNK].astype({"decision": int, "truth": int})
    starts = first + CHUNK * np.arange(chunks)
    refitted = [
        cbpe(rows[: max(first, at - LATE * CHUNK)], rows[at : at + CHUNK])[0] for at in starts
    ]
    found = {"cbpe": cbpe(rows[:first], rows[first:]), "refitted": refitted}
    np.savez(f"{sys.argv[1]}/{name}", chunk=CHUNK, reference=first, **found, **rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # that one chunk is few
    census = nannyml.load_us_census_ma_employment_data()
    of_census = ["predicted_probability", "prediction", "employed"]
    scored = ["y_pred_proba", "y_pred"]
    write("Car loans", nannyml.load_synthetic_car_loan_dataset(), [*scored, "repaid"])
    write("Census", census, of_census)
    write("Census, odds × 5", census, of_census, odds=5)
