"""Label spaces, class maps and palettes."""
