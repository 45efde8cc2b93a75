"""What a conversation did: its records, its tree of turns, and the history that stores them."""
