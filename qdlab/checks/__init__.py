"""Compare the runs of steps, find the first that differs, and give the verdict."""
