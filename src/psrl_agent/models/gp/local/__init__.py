"""The posterior for rough kernels: a small GP for each cell of a tree."""
