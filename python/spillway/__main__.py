"""Hands the process over to the `spillway` command that ships in this package."""

import os
import signal
import sys

from spillway._native import COMMAND_PATH


def main() -> None:
    # Python ignores SIGPIPE, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(COMMAND_PATH, [str(COMMAND_PATH), *sys.argv[1:]])


if __name__ == "__main__":
    main()
