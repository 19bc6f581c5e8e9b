"""The parts of the export stage."""
