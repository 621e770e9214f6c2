"""GP posteriors over dynamics, and the functions made from them."""
