"""From specs to stored runs, on local processes or a cluster."""
