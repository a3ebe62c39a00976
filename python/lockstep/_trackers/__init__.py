"""Sends runs to MLflow and ClearML."""
