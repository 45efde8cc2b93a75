"""The conversation's own process, its client and what passes between them."""
