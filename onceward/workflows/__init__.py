"""Runs a workflow's code against its run's record."""
