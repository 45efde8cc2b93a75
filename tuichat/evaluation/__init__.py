"""Cases, a run of them, and the comparison of two runs."""
