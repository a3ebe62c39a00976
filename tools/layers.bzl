"""The order of the folders. A folder may use only those in earlier rows."""

_ROWS = [
    ["base", "proto"],
    ["ops", "telemetry"],
    ["graph"],
    ["job", "rpc"],
    ["model", "data"],
    ["sync", "history"],
    ["train", "web"],
    ["server", "worker", "coordinator"],
    ["cli"],
    ["bench", "tests"],
]

def later_folders():
    """The visibility of the calling package: its own folder and every later row.

    Returns:
      A list of visibility labels.
    """
    folder = native.package_name().split("/")[0]
    row = [index for index, names in enumerate(_ROWS) if folder in names][0]
    allowed = [folder] + [name for names in _ROWS[row + 1:] for name in names]
    return ["//%s:__subpackages__" % name for name in allowed]
