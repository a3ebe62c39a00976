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

def _folder():
    return native.package_name().split("/")[0]

def _row():
    return [index for index, names in enumerate(_ROWS) if _folder() in names][0]

def later_folders():
    """The visibility of the calling package: its own folder and every later row."""
    allowed = [_folder()] + [name for names in _ROWS[_row() + 1:] for name in names]
    return ["//%s:__subpackages__" % name for name in allowed]

def earlier_libraries():
    """Those of the row before the calling package's, which bring the rest."""
    return ["//%s:library" % name for name in _ROWS[_row() - 1]] if _row() else []

def own_library():
    """All the code that the calling package may use. The last row has none of its own."""
    return "//%s:library" % ("cli" if _folder() in _ROWS[-1] else _folder())
