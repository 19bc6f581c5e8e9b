"""The rasteriser, the habitat-sim back end and camera placement."""
