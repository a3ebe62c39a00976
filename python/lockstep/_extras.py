"""Libraries that only some users need."""

import importlib.util

from lockstep._api import Error


def require_extra(extra: str, module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise Error(
            "UNIMPLEMENTED",
            f"this needs {module}; install it, or lockstep-trainer with the extra `{extra}`",
        )
