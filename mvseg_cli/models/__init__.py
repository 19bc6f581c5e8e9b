"""Networks, their stored specs and their weights. They know nothing of workspaces or recipes."""
