"""The functions that posteriors give to planners."""
