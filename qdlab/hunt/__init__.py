"""From a wrong number to a bug report: compare, bisect, reduce and report. Each runs the program many times."""
