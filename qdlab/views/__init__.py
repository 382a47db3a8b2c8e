"""Draw a Trace. Nothing here runs a compiler or decides a verdict."""
