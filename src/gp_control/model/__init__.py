"""GP-NARX: regressors, a kernel, sparse regression, and the choice among candidates."""
