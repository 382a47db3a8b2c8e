"""What the compilers that a Python program drives share: releases, workers, a notebook's values and the reducer."""
