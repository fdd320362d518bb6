"""Submitting jobs: from a template to a job that the scheduler has, exactly once."""
