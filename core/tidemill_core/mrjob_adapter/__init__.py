"""Runs `MRJob` classes. `api` is what they import as `mrjob`, and `planner` makes a `Job`."""
