class BadInput(Exception):
    """The user's files are at fault. The message says which, where and why."""
