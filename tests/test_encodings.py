"""Text files are opened with an encoding, since the default on Windows is not UTF-8.

Ruff's rule for this misses every call on a value that it cannot tell is a path.
"""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]

# How many arguments come before the encoding.
POSITIONS = {"read_text": 0, "write_text": 1}


def lacks_encoding(call):
    if any(keyword.arg == "encoding" for keyword in call.keywords):
        return False
    match call.func, call.args:
        case ast.Attribute(attr=name), args if name in POSITIONS:
            return len(args) <= POSITIONS[name]
        case ast.Attribute(attr="open"), []:
            return True
        case ast.Attribute(attr="open"), [ast.Constant(str(mode))]:
            return "b" not in mode
    return False


def test_every_text_file_is_opened_with_an_encoding():
    found = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for folder in ("src", "tests", "examples", "benchmarks", "tools")
        for path in (ROOT / folder).rglob("*.py")
        if "conformance" not in path.parts[len(ROOT.parts) :]  # Its files are ASCII.
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and lacks_encoding(node)
    ]
    assert not found
