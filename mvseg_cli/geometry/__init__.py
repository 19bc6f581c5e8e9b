"""Cameras, projection, regions and overlaps: pure functions on arrays."""
