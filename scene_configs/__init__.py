"""Render presets, shipped as mvseg_cli.scene_configs."""
