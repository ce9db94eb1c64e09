"""Shows the progress of jobs, on a terminal and in a notebook."""
