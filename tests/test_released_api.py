"""Every name, call and flag that a release offered still works. Its record is never rewritten."""

import ast
import inspect
import pkgutil
import re
from inspect import Parameter
from pathlib import Path

import pytest
from test_public_api import lines, signature

RECORDS = sorted((Path(__file__).parent / "fixtures").glob("public-api-v*.txt"))
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

# None still means "evolution" for tasks without a schedule, and the first release had no other.
SAME_MEANING = {
    "$ ranvier search --strategy VALUE = evolution has changed",
    "ranvier.search.evolve: strategy='evolution' is now None",
}


def parsed(text):
    """The parameters in a recorded signature, with the text of each default."""
    text = re.sub(r"<(\w+\.\w+): [^>]*>", r"\1", text)
    found = ast.parse(f"def f{text}: ...").body[0].args
    kinds = [
        (Parameter.POSITIONAL_ONLY, found.posonlyargs),
        (Parameter.POSITIONAL_OR_KEYWORD, found.args),
        (Parameter.VAR_POSITIONAL, [found.vararg]),
        (Parameter.KEYWORD_ONLY, found.kwonlyargs),
        (Parameter.VAR_KEYWORD, [found.kwarg]),
    ]
    defaults = dict(zip((found.posonlyargs + found.args)[::-1], found.defaults[::-1], strict=False))
    defaults |= dict(zip(found.kwonlyargs, found.kw_defaults, strict=True))
    texts = {arg: ast.unparse(default) for arg, default in defaults.items() if default}
    return {
        arg.arg: Parameter(arg.arg, kind, default=texts.get(arg, Parameter.empty))
        for kind, args in kinds
        for arg in filter(None, args)
    }


def call_faults(old, new):
    """Why a call that fits one signature may not fit another, or may mean something else there."""
    before, now = ([p for p in each.values() if p.kind in POSITIONAL] for each in (old, new))
    kinds = {parameter.kind for parameter in new.values()}
    for place, parameter in enumerate(before):
        if [parameter.name] != [other.name for other in now[place : place + 1]]:
            yield f"{parameter.name} has left its place"
    for name, parameter in old.items():
        if parameter.kind in VARIADIC:
            is_shifted = parameter.kind is Parameter.VAR_POSITIONAL and len(now) > len(before)
            if parameter.kind not in kinds or is_shifted:
                yield f"{parameter} is not taken as before"
        elif name not in new or new[name].kind in VARIADIC:
            yield f"{name} is gone"
        elif new[name].kind is Parameter.POSITIONAL_ONLY != parameter.kind:
            yield f"{name} is no keyword"
        elif parameter.default not in (Parameter.empty, new[name].default):
            yield f"{name}={parameter.default} is now {new[name].default}"
    for name in new.keys() - old.keys():
        if new[name].default is Parameter.empty and new[name].kind not in VARIADIC:
            yield f"{name} is new and required"


def faults(line, today):
    """What has become of one line of a record, if that could break a program."""
    if line in today:
        return []
    name, rest = re.fullmatch(r"([\w.]*)(.*)", line).groups()
    try:
        value = pkgutil.resolve_name(name) if name else None
    except AttributeError:
        return [f"{name} is gone"]
    if rest.startswith("("):
        found = call_faults(parsed(rest), parsed(signature(value)))
        return [f"{name}: {fault}" for fault in found]
    if rest.startswith(" < "):
        bases = {base.__name__ for base in inspect.getmro(value)}
        return [f"{name} is no {base}" for base in rest[3:].split(", ") if base not in bases]
    return [f"{line} has changed"] if rest else []


@pytest.mark.parametrize("record", RECORDS, ids=lambda path: path.stem)
def test_all_that_a_release_offered_is_still_there(record):
    today = set(lines())
    found = [
        fault for line in record.read_text("utf-8").splitlines() for fault in faults(line, today)
    ]
    assert [fault for fault in found if fault not in SAME_MEANING] == []


@pytest.mark.parametrize("record", RECORDS, ids=lambda path: path.stem)
def test_a_star_import_gives_what_it_gave(record):
    def exported(record):
        return {
            found[0] for line in record if (found := re.match(r"ranvier(\.[a-z]+)?\.\w+", line))
        }

    assert exported(record.read_text("utf-8").splitlines()) - exported(lines()) == set()


@pytest.mark.parametrize(
    ("now", "is_broken"),
    [
        ("(a, b=1, d=3, *, c=2, e=4)", False),
        ("(a=0, b=1, c=2)", False),
        ("(a, d=3, b=1, *, c=2)", True),
        ("(a, *, b=1, c=2)", True),
        ("(a, /, b=1, *, c=2)", True),
        ("(a, b=0, *, c=2)", True),
        ("(a, b, *, c=2)", True),
        ("(a, b=1)", True),
        ("(a, b=1, *, c=2, d)", True),
    ],
)
def test_a_change_that_breaks_a_call_is_noticed(now, is_broken):
    assert any(call_faults(parsed("(a, b=1, *, c=2)"), parsed(now))) == is_broken
