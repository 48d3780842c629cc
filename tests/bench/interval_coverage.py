"""How often the 95% interval of a difference in cost holds the truth. Prints a Markdown table.

python -m tests.bench.interval_coverage
"""

from tests.core.rival_traffic import RIVALS, coverage

RUNS = 10_000
COLUMNS = [(50, 1.2), (100, 1.2), (300, 1.2), (500, 1.2), (1000, 1.2), (3000, 1.2), (500, 2.0)]


def cell(rival, errors, tail):
    given, held = coverage(rival, errors, RUNS, tail)
    return f"{100 * held:.1f}" if given >= 0.1 else "none"


def main():
    heads = [f"{errors:,}" + ("" if tail == 1.2 else f", σ = {tail:g}") for errors, tail in COLUMNS]
    print("| Challenger |", " | ".join(heads), "|")
    print("|---" * (len(COLUMNS) + 1) + "|")
    for name, rival in RIVALS.items():
        print(f"| {name} |", " | ".join(cell(rival, *column) for column in COLUMNS), "|")


if __name__ == "__main__":
    main()
