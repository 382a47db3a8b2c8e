"""Quadrants. `capture` drives a program in a `worker` process, and `execute` runs the steps that it dumped."""
