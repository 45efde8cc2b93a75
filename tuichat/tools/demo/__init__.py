"""The tools of the shipped bots: Wikipedia, web search, a calendar, a folder search and a guard."""
