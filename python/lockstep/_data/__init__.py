"""The samples that `fit` is given, as files that a job can read."""
