"""What PTX's instructions mean, after NVIDIA's PTX ISA. A topic to a file, and one table for all of them.

The same meanings make checked code for the machine, native code for the virtual GPU, and inline assembly. A `Target`
has all that differs between those.
"""
