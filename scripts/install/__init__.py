"""Sets up the Makefile's virtual environment. It runs there, on the standard library and pip alone."""
