"""Whether conflicts are so common that ids cannot be telling predictions apart."""

EXPLANATION = (
    "ids are used again for different predictions, so labels would judge the wrong ones. Make the "
    "id of several fields, as in `id: {parts: [customer, month]}`, or set `join: latest` to give "
    "each outcome to the latest earlier prediction of its id"
)

_STRAY = 2
_SHARE = 0.01


def are_common(conflicts: float, predictions: float) -> bool:
    return conflicts > _STRAY + _SHARE * predictions
