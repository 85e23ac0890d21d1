"""Where the package keeps what is not Python: its folder is the prefix of an installed Opdock."""

import os

from opdock import _native

# In an editable install the Python sources are elsewhere.
_PREFIX = os.path.dirname(os.path.abspath(_native.__file__))

COMMAND = os.path.join(_PREFIX, "bin", "opdock")


def get_include() -> str:
    """The folder to give a compiler with -I, for `opdock/opdock.h` and the other headers."""
    return os.path.join(_PREFIX, "include")


def get_cmake_dir() -> str:
    """The folder to give CMake as `opdock_DIR`, for `find_package(opdock)`."""
    return os.path.join(_PREFIX, "lib", "cmake", "opdock")
