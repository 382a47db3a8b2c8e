"""The code that runs in the worker process, beside the user's program and the real compiler."""
