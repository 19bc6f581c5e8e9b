"""One function per data stage."""
