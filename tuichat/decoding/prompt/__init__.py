"""From messages to the tokens that a model reads: templates, roles, thoughts and healing."""
