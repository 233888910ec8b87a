"""Running a backend on a symbol."""
