"""What model servers answer with: Hugging Face's labelled scores, and SageMaker's own forms."""

from typing import Any

from evald.decode.messages import read_json
from evald.decode.reasons import Fault

# Far below the rounding that probabilities are allowed: the winners of two inputs may both lie
# near one half, while the scores of one input add up to 1 as closely as 32 bits can.
_ONE_INPUT_TOLERANCE = 1e-5


def is_labelled(value: Any) -> bool:
    """Whether it is a list of `{label, score}`."""
    return (
        isinstance(value, list)
        and len(value) > 0
        and all(isinstance(item, dict) and "label" in item and "score" in item for item in value)
    )


def is_one_distribution(value: Any) -> bool:
    """Whether it is every class's score for one input, and not the winners of several."""
    return (
        is_labelled(value)
        and _has_numbers(value)
        and len({str(item["label"]) for item in value}) == len(value) > 1
        and abs(sum(item["score"] for item in value) - 1) <= _ONE_INPUT_TOLERANCE
    )


def response_rows(text: str | bytes) -> Any:
    """The answer to each input, from a response in JSON or JSON Lines."""
    data = text if isinstance(text, bytes) else text.encode()
    response = read_json(data)
    if isinstance(response, Fault) and b"\n" in data.strip():
        lines = [read_json(line) for line in data.splitlines() if line.strip()]
        # A line of a broken document can be JSON by chance, but its first line cannot.
        return response if isinstance(lines[0], Fault) else lines
    if isinstance(response, dict) and response.get("predictions") is not None:
        response = response["predictions"]
    return [response] if is_one_distribution(response) else response


def answer_fields(row: Any) -> dict[str, Any]:
    """One answer's `predicted`, `score` and `probabilities`."""
    if isinstance(row, dict) and row.get("probabilities") is None and is_labelled([row]):
        return {"predicted": row["label"], "probabilities": [row]}
    if is_labelled(row) and _has_numbers(row) and not is_one_distribution(row):
        winner = max(row, key=lambda item: item["score"])
        return {"predicted": winner["label"], "probabilities": row}
    if not isinstance(row, dict):
        return {"probabilities": row}
    fields = {name: row.get(name) for name in ("score", "probabilities")}
    fields["predicted"] = row.get("predicted", row.get("predicted_label"))
    if isinstance(fields["score"], list):
        fields["score"], fields["probabilities"] = None, fields["score"]
    return fields if any(v is not None for v in fields.values()) else {"probabilities": row}


def _has_numbers(labelled: list[dict[str, Any]]) -> bool:
    return all(type(item["score"]) in (int, float) and 0 <= item["score"] <= 1 for item in labelled)
