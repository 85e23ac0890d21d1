"""All that a release promised still exists, and accepts what it did. Additions pass."""

import inspect
import pkgutil
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
import surface

import opdock as od

Parameter = inspect.Parameter


@pytest.fixture(
    params=sorted((Path(__file__).parents[1] / "compatibility").glob("*/surface.txt")),
    ids=lambda path: path.parent.name,
)
def promised(request):
    """A release's sections, each a list of names with their details."""
    sections = defaultdict(list)
    for line in request.param.read_text().splitlines():
        if line.startswith("["):
            rows = sections[line.strip("[]")]
        elif line and not line.startswith("#"):
            rows.append(line.partition(" ")[::2])
    return dict(sections)


def breaks(old, new):
    """What a call that fits the signature `old` may find changed in `new`; both are text."""
    was, now = (inspect.signature(eval(f"lambda {s[1:-1]}: 0", {"opdock": od})) for s in (old, new))
    places = list(now.parameters.values())
    matched = set()
    for place, before in enumerate(was.parameters.values()):
        if before.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            if before.kind not in [each.kind for each in places]:
                yield f"{before} is gone"
            continue
        by_place = places[place] if place < len(places) else None
        by_name = now.parameters.get(before.name)
        after = by_place if before.kind == Parameter.POSITIONAL_ONLY else by_name
        kinds = before.kind, Parameter.POSITIONAL_OR_KEYWORD
        if after is None or after.kind not in kinds:
            yield f"{before.name} cannot be given as before"
        elif before.kind != Parameter.KEYWORD_ONLY and after is not by_place:
            yield f"{before.name} has moved"
        elif before.default is not before.empty and repr(after.default) != repr(before.default):
            yield f"{before.name} has another default"
        matched.add(after and after.name)
    for each in places:
        is_variadic = each.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        if each.name not in matched and each.default is each.empty and not is_variadic:
            yield f"{each.name} is new, and required"


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        ("(y, /, axis=0, extra=1, *, out=None, more=None)", True),
        ("(x, axis=0, out=None)", True),
        ("(x, /, axes=0, *, out=None)", False),
        ("(x, /, extra=1, axis=0, *, out=None)", False),
        ("(x, /, *, axis=0, out=None)", False),
        ("(x, axis=0, /, *, out=None)", False),
        ("(x, /, axis=1, *, out=None)", False),
        ("(x, /, axis=0)", False),
        ("(x, /, axis=0, *, out=None, more)", False),
    ],
)
def test_signatures_may_only_grow(new, is_compatible):
    assert (not list(breaks("(x, /, axis=0, *, out=None)", new))) == is_compatible


def test_python_names(promised):
    current = surface.python()
    faults = []
    for name, old in promised["python"]:
        if name not in current:  # a member may have moved to a base class
            current[name] = surface.signature_of(pkgutil.resolve_name(name))
        new = current[name]
        if old.startswith("(") and new.startswith("("):
            faults += [f"{name}: {fault}" for fault in breaks(old, new)]
        elif old and old != new:
            faults.append(f"{name} was {old}")
    assert faults == []


def new_and_required(current, rows):
    """What has been added to something old, and cannot be left out."""
    old = dict(rows)
    owners = {*old, *(name.rpartition(".")[0] for name in old)}
    return [
        name
        for name, detail in current.items()
        if detail.endswith("required")
        and not old.get(name, "").endswith("required")
        and name.rpartition(".")[0] in owners
    ]


def test_flags(promised):
    current = surface.flags()
    for name, detail in promised["flags"]:
        old, new = detail.split(), current[name].split()
        assert ("value" in old) == ("value" in new), name
        assert "repeats" in new or "repeats" not in old, name
    assert new_and_required(current, promised["flags"]) == []


def test_operators(promised):
    current = surface.operators()
    for name, old in promised["operators"]:
        if "." not in name:
            was, now = ([float(n or "inf") for n in s.split("..")] for s in (old, current[name]))
            assert now[0] <= was[0] and was[1] <= now[1], name
        elif old.endswith("required"):
            assert current[name].split()[0] == old.split()[0], name
        else:
            assert current[name] == old, name
    assert new_and_required(current, promised["operators"]) == []


@pytest.mark.parametrize("section", ["blocks", "optimizers"])
def test_options(promised, section):
    current = getattr(surface, section)()
    for name, options in promised[section]:
        assert set(options.split()) <= set(current[name].split()), name


def test_report_keys(promised, tmp_path):
    assert {name for name, _ in promised["reports"]} - set(surface.report_keys(tmp_path)) == set()


def test_policy_keys(promised, policy):
    for key, value in promised["policy"]:
        policy(f"{key} {value}")


def test_environment_variables(promised, build, tmp_path):
    shutil.copy(build / "tests/check/faulty/faulty_sound.so", tmp_path / "mine.so")
    (tmp_path / "policy.toml").write_text('plugins.paths = ["mine.so"]')
    assert "mine.so" not in surface.command("plugins", env={})
    for name, value in promised["environment"]:
        environment = {name: value.format(folder=tmp_path)}
        assert str(tmp_path / "mine.so") in surface.command("plugins", env=environment), name
