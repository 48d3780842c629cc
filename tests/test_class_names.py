"""A class's name is enough to find it."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_class_name_is_defined_twice():
    places = defaultdict(list)
    for path in [*ROOT.glob("daemon/**/*.py"), *ROOT.glob("metrics_core/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(str(path.relative_to(ROOT)))
    assert "Confusion" in places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
