"""The `opdock` command, also run as `python -m opdock`."""

import os
import signal
import sys
from typing import NoReturn

from opdock._paths import COMMAND
from opdock._plugin_packages import search_path


def main() -> NoReturn:
    """Replaces this process with the native command."""
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # Without /proc, as in a bare chroot, only this tells the loader where the command lies.
    os.environ["LD_ORIGIN_PATH"] = os.path.dirname(COMMAND)
    if packages := search_path():
        own = os.environb.get(b"OPDOCK_PLUGIN_PATH", b"")
        os.environb[b"OPDOCK_PLUGIN_PATH"] = b":".join([own, packages])
    try:
        os.execv(COMMAND, [COMMAND, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"opdock: cannot run {COMMAND}: {error.strerror}")


if __name__ == "__main__":
    main()
