"""Errors, messages, limits, text and image files, and the worker pool."""
