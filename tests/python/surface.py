"""Lists what users see of the Python package, the command and the standard operators and blocks.

Each function gives a dict from names to details. As a script it prints them all, which is how a
release's file in tests/compatibility is begun.
"""

import inspect
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx_models

import opdock as od
import opdock.onnx_backend

BUILD = Path(od.__file__).parents[2]

# Users get these from other calls, and never construct them.
HANDED_OUT = (od.Tensor, od.Stream, od.Hook, opdock.onnx_backend.PreparedModel)
MACHINERY = re.compile(
    r"_[^_].*|__(abstractmethods|annotations|class_getitem|dict|dir|doc|final|getattribute|"
    r"getnewargs|init_subclass|match_args|module|new|orig_bases|repr|setstate|slots|str|weakref)__"
)


def public_names(module):
    return getattr(module, "__all__", [name for name in dir(module) if name[0] != "_"])


def signature_of(function):
    """Without annotations; empty for what is native."""
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return ""
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature(bare))


def members_of(kind):
    """Its own, and those that it has from private classes of ours."""
    names = set()
    for base in kind.__mro__:
        if base is not kind and (base in (od.Block, od.PluginBlock) or "opdock" not in str(base)):
            break
        names |= {*vars(base), *vars(base).get("__annotations__", ())}
    dataset = od.ArrayDataset([0])
    for instance in dataset, od.DataLoader(dataset):
        names |= set(vars(instance) if type(instance) is kind else ())
    names |= {"__call__"} if kind is od.Block else set()
    names -= {"__init__"} if kind in HANDED_OUT else set()
    names = {name for name in names if not MACHINERY.fullmatch(name)}
    return names | {"__new__"} if kind is od.DType else names


def python():
    found = {"opdock.__version__": ""}
    for module in od, od.nn, od.random, opdock.onnx_backend:
        for name in public_names(module):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = signature_of(value)
            if isinstance(value, type(od.add)):
                found[path] = f"is operator {value.__name__}"
            if inspect.isclass(value):
                for member in members_of(value):
                    found[f"{path}.{member}"] = signature_of(getattr(value, member, None))
    return found


def command(*arguments, **options):
    return subprocess.run(
        [BUILD / "bin/opdock", *arguments], capture_output=True, text=True, **options
    ).stdout


def flags():
    def listed(subcommand):
        options = command(*subcommand, "--help").partition("\n\n")[2].partition("Subcommands:")[0]
        for name, rest in re.findall(r"^  (?:-h,)?(--[\w-]+|[A-Z]+)((?: \S+)*)", options, re.M):
            words = rest.split()
            takes_value = name[0] == "-" and words and words[0] != "REQUIRED"
            traits = {
                "value": takes_value,
                "repeats": "..." in words,
                "required": "REQUIRED" in words,
            }
            yield ".".join(["opdock", *subcommand, name]), " ".join(filter(traits.get, traits))

    def tree(subcommand):
        yield subcommand
        below = command(*subcommand, "--help").partition("Subcommands:")[2]
        for name in re.findall(r"^  (\w+)", below, re.M):
            yield from tree([*subcommand, name])

    return dict(row for subcommand in tree([]) for row in listed(subcommand))


def operators():
    found = {}
    for op in od.operators():
        if "." not in op["name"]:
            most = "" if op["max_inputs"] in (-1, 2**31 - 1) else op["max_inputs"]
            found[op["name"]] = f"{op['min_inputs']}..{most}"
            for each in op["attributes"]:
                default = "required" if each["required"] else f"= {each['default']!r}"
                found[f"{op['name']}.{each['name']}"] = f"{each['kind']} {default}"
    return found


def blocks():
    """The options are those that a type lists when it is given an unknown one."""
    found = {}
    for name in dir(od.blocks.nn):
        try:
            getattr(od.blocks.nn, name)(no_such_option=1)
        except ValueError as error:
            found[f"nn.{name}"] = str(error).partition("the options are ")[2].replace(",", "")
    return found


def optimizers():
    names = "sgd", "adam", "adamw"
    settings = {name: od.Trainer(od.nn.Dense(1), name).settings for name in names}
    return {name: " ".join(f"{k}={v}" for k, v in own.items()) for name, own in settings.items()}


# Maps whose keys are data: the names of backends and so on.
KEYED_BY_DATA = re.compile(r".*\.totals\.(how|backends|conversions)")


def keys_in(value, path):
    if isinstance(value, list):
        for item in value:
            yield from keys_in(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            if not key.startswith("calls."):
                inner = f"{path}.{'*' if KEYED_BY_DATA.fullmatch(path) else key}"
                yield inner
                yield from keys_in(item, inner)


MODEL = """model (float[1, 8, T] x) => (float[1, 8, U] y) <int64[3] shape = {8, 8, 3}> {
    w = ConstantOfShape(shape)
    sums = Conv(x, w)
    y = Relu(sums)
}"""
# So that on any machine one operator has a conversion, and the other a candidate that lost.
REORDERING = 'rule = [{ op = "conv", backend = "reference", use_layout = "channels_last" }]'
# So that on any machine tune finds a rule: this plugin's cheapest offer is a slow kernel.
MISLED = 'plugins = { paths = ["liar.so"], disable = ["simd", "onednn"] }'
RECTIFIER = "model (float[1, 8, T] x) => (float[1, 8, T] y) { y = Relu(x) }"
# Of the bundled plugins only cuda has an option, and it is not built everywhere.
WITH_OPTION = 'plugins.paths = ["forgetful.so"]'


def report_keys(folder):
    """Of what the command prints with --json, and of the reports that hosts get."""
    onnx.save(onnx_models.parse(MODEL), folder / "model.onnx")
    x = np.ones((1, 8, 64), np.float32)
    np.save(folder / "x.npy", x)
    shutil.copy(BUILD / "tests/check/faulty/faulty_wrong_value.so", folder / "faulty.so")
    (folder / "reordering.toml").write_text(REORDERING)
    onnx.save(onnx_models.parse(RECTIFIER), folder / "relu.onnx")
    shutil.copy(BUILD / "tests/cli/liar.so", folder / "liar.so")
    (folder / "misled.toml").write_text(MISLED)
    shutil.copy(BUILD / "tests/check/faulty/forgetful.so", folder / "forgetful.so")
    (folder / "with_option.toml").write_text(WITH_OPTION)
    given = "model.onnx --input x=x.npy"
    reports = {
        f"opdock.{name}": json.loads(command(*line.split(), "--json", cwd=folder))
        for name, line in {
            "plugins": "plugins --policy with_option.toml",
            "info": "info model.onnx",
            "policy.check": "policy check reordering.toml",
            "run": f"run {given} --output-dir out",
            "stream": f"stream {given} --time-axis 2 --frames 16 --output-dir out",
            "explain": f"explain {given} --policy reordering.toml",
            "bench": f"bench {given} --seconds 0 --trace trace.json",
            "tune": "tune relu.onnx --input x=x.npy --policy misled.toml --output policy.toml",
            "check": "check faulty.so --only kernel/*/*/*/ragged/plain",
            "failure": "run absent.onnx --output-dir out",
        }.items()
    }
    reports["chrome_trace"] = json.loads((folder / "trace.json").read_text())
    reports["trace"] = od.load(folder / "model.onnx").trace(x)
    for node in reports["trace"]["nodes"]:
        node["attributes"] = None  # they are the operator's
    reports["operators"] = od.operators()
    return {key: "" for name, report in reports.items() for key in keys_in(report, name)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sections = {
            "python": python(),
            "flags": flags(),
            "operators": operators(),
            "blocks": blocks(),
            "optimizers": optimizers(),
            "reports": report_keys(Path(scratch)),
        }
    for section, rows in sections.items():
        print(f"\n[{section}]")
        for name, detail in sorted(rows.items()):
            print(f"{name} {detail}".rstrip())
