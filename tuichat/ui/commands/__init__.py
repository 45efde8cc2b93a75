"""What the actions do, where that takes more than a line."""
