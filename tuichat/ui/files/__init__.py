"""The files that the screen itself reads and writes."""
