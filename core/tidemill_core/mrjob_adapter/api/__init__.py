"""mrjob's interface for job authors. A job file imports each module here as `mrjob.NAME`."""
