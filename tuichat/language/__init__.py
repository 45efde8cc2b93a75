"""What a script says and what happens when it runs, as frozen values."""
