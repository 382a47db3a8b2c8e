"""What runs in the process of the user's program."""
