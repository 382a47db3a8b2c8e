"""One small SSA model for every compiler, with the diffs and graphs that are written against it."""
