"""What users call to load, optimize and run a model."""
