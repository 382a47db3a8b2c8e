"""Run a kernel's own Python on a small launch, with no compiler, to check the front end against.

Control flow and the order of evaluation are Python's. Numbers have Quadrants' types, and vectors are values, as
Quadrants documents. Wherever the two could rightly part, as on an overflow, the launch is left out.
"""
