"""The driver of Triton. `worker/` runs in the program's process, and `server` in one that holds only Triton."""
