"""Turns regexes, grammars and schemas into token masks."""
