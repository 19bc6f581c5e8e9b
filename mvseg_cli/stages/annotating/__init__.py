"""Labelling a scene by clicking: all that the page does, without the page."""
