"""Every command's settings, each declared once. Nothing here imports a heavy library, so `--help` stays quick."""
