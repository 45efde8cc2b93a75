"""What the screen knows. Nothing here draws."""
