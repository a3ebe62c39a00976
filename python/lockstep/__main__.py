"""The command `lockstep`, which becomes the program that the Linux wheel contains."""

import os
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "_program/bin/lockstep"
    if not program.exists():
        sys.exit("lockstep: this package is only the client; the Linux wheel has the program too")
    os.execv(program, ["lockstep", *sys.argv[1:]])


if __name__ == "__main__":
    main()
