"""Run the steps of a Triton kernel. The meanings of its operations are in `lower.triton`."""
