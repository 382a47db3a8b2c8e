"""How a Python program's text shows which compiler it is for. This loads quickly."""

import re
from typing import Final

TRITON: Final = re.compile(r"^[ \t]*(?:(?:import (?:[\w., ]*, *)?|from )triton\b|@triton\.)", re.MULTILINE)
QUADRANTS: Final = re.compile(r"^[ \t]*(?:(?:import|from) quadrants\b|@qd\.)", re.MULTILINE)
GPU_KERNEL: Final = re.compile(r"^[ \t]*@gpu\.kernel\b", re.MULTILINE)
TAICHI: Final = re.compile(r"^(?:import|from) (?:gs)?taichi\b", re.MULTILINE)
