"""The journal: what a run's lines held, and what it wrote. Only code that was lowered for it keeps one.

`layout` describes its part of the block, `routines` are what lowered code calls, and `request` is our side.
"""
