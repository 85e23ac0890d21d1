"""Today's headers and library offer all that each release did, in the same places."""

import ctypes
import re
import shutil
from pathlib import Path

import abi_record
import pytest

RELEASES = sorted((Path(__file__).parents[1] / "compatibility").glob("*/include"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.parent.name)
def kept(request):
    return request.param


def edited(headers, folder, name, old, new):
    copy = shutil.copytree(headers, folder / "edited")
    text = (copy / "opdock" / name).read_text()
    assert text.count(old) == 1
    (copy / "opdock" / name).write_text(text.replace(old, new))
    return copy


def test_offsets_constants_and_the_order_of_the_table_are_as_pinned(kept):
    pinned = (kept.parent / "pins.txt").read_text()
    assert pinned == abi_record.pins(kept)
    assert not abi_record.broken_pins(abi_record.HEADERS, pinned)


def test_abidiff_finds_only_growth(kept, tmp_path):
    assert abi_record.abidiff(kept, abi_record.HEADERS, tmp_path) == []


def test_the_library_exports_each_function_and_has_it_in_its_place_in_the_table(kept, build):
    library = ctypes.CDLL(str(build / "lib/libopdock.so.1"))
    library.od_get_api.restype = ctypes.POINTER(ctypes.c_void_p)
    table = library.od_get_api()
    pinned = (kept.parent / "pins.txt").read_text()
    functions = re.findall(r"offsetof\(od_api, (\w+)\) == (\d+)", pinned)[2:]
    assert len(functions) > 100
    for name, offset in functions:
        exported = ctypes.cast(library[f"od_{name}"], ctypes.c_void_p).value
        assert table[int(offset) // 8] == exported, name


RETAIN = "OD_FUNCTION(void, tensor_retain, (od_tensor* tensor))\n"
RELEASE = "OD_FUNCTION(void, tensor_release, (od_tensor* tensor))\n"
BREAKS = {
    "field's type": ("kernel.h", "  double cost_ns;", "  int64_t cost_ns;"),
    "callback's argument": (
        "space.h",
        "int64_t bytes, void** buffer",
        "int32_t bytes, void** buffer",
    ),
    "function's argument": ("functions.inc", "uint64_t seed", "uint32_t seed"),
    "field inserted": ("types.h", "  const char* opaque;", "  void* more;\n  const char* opaque;"),
    "frozen struct grown": ("types.h", "} od_tile;", "  int64_t more;\n} od_tile;"),
    "functions swapped": ("functions.inc", RETAIN + RELEASE, RELEASE + RETAIN),
    "function removed": ("functions.inc", RETAIN, ""),
}


@pytest.mark.parametrize("edit", BREAKS.values(), ids=BREAKS)
def test_abidiff_sees_a_break(kept, tmp_path, edit):
    assert abi_record.abidiff(kept, edited(kept, tmp_path, *edit), tmp_path)


@pytest.mark.parametrize(
    "edit",
    [
        BREAKS["field inserted"],
        BREAKS["functions swapped"],
        ("types.h", "OD_NOT_FOUND 5", "OD_NOT_FOUND 9"),
    ],
)
def test_the_pins_see_a_break(kept, tmp_path, edit):
    assert abi_record.broken_pins(
        edited(kept, tmp_path, *edit), (kept.parent / "pins.txt").read_text()
    )


@pytest.mark.parametrize(
    "edit",
    [
        ("types.h", "} od_desc;", "  int64_t more;\n} od_desc;"),
        ("functions.inc", "/* clang-format on */", "OD_FUNCTION(void, more, (od_block* block))"),
    ],
)
def test_growth_passes_both(kept, tmp_path, edit):
    grown = edited(kept, tmp_path, *edit)
    assert abi_record.abidiff(kept, grown, tmp_path) == []
    assert not abi_record.broken_pins(grown, (kept.parent / "pins.txt").read_text())
