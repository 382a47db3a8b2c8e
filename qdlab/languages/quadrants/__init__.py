"""Quadrants' IR."""
