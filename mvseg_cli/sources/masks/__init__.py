"""Masks as labelling tools export them. `labels` and `import` both read them, through `mask_sets`."""
