"""The `xlane` command."""

import os
import signal
import sys

from xlane import _native


def main() -> int:
    # Python's own handler would only set a flag, which the command never looks at.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command([sys.executable, os.path.abspath(sys.argv[0])], sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
