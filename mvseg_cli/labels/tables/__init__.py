"""Class lists of the public data sets; see README.md here for their sources."""
