"""The pages that show a workspace."""
