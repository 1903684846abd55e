"""Reading the files that jobs start from, and writing exports."""
