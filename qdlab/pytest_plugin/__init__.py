"""`pytest --qdlab`."""
