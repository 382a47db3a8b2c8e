"""Run lowered steps on given or generated arguments, for the checks."""
