"""Execute a kernel's steps on its inputs, and give the checks facts. Nothing here decides a verdict."""
