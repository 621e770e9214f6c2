"""GP posteriors under a given prior."""
