"""The command `lockstep`, which becomes the program that the Linux wheel contains."""

import os
import sys

from lockstep._command import BUNDLED
from lockstep._nvidia import with_nvidia_wheels


def main() -> None:
    if not BUNDLED.exists():
        sys.exit("lockstep: this package is only the client; the Linux wheel has the program too")
    # The program tokenises text with the libraries that came with this package.
    os.environ.setdefault("LOCKSTEP_PYTHON", sys.executable)
    os.execve(BUNDLED, ["lockstep", *sys.argv[1:]], with_nvidia_wheels(os.environ))


if __name__ == "__main__":
    main()
