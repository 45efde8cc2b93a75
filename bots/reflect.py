"""Thinks for one hidden sentence before each answer."""

from tuichat import answer, assistant, hole, listen, system, user

# Told to think, a small model only repeats the question, and puts its reply in quotation marks. Examples mend
# both. They tell nothing of the user, since the model takes them for the start of the chat.
EXAMPLES = [
    ("How many eggs are in 2 boxes of 6, less 3?", "2 * 6 = 12 eggs, and 12 - 3 = 9.", "There are 9 eggs."),
    ("Give me a motto for a gym.", "A motto is short and stirring.", "How about: Stronger every day."),
    ("What is 'night' in German?", "The German word is Nacht.", "In German it is Nacht."),
    ("Rainy days are so dull.", "This calls for sympathy and an idea.", "They can be! A good book may help."),
    ("Thanks. Hello again!", "This is small talk, so I am friendly.", "Hello! What can I do for you?"),
]


async def bot():
    yield system("You are a helpful chatbot. First work out the answer in one sentence, then reply.")
    for message, thought, reply in EXAMPLES:
        yield user(message)
        yield assistant(f"Thought: {thought}\nReply: {reply}")
    while True:
        yield listen()
        yield assistant("Thought:", hole("reflection", stop_at=". ", stop="\n", max_tokens=60, temperature=0))
        yield assistant("\nReply: ")
        yield answer()
