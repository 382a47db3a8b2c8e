"""PTX and SASS."""
