"""What users ask a benchmark to run."""
