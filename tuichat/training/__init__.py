"""Fine-tunes a small model on the holes of a bot, from its cases."""
