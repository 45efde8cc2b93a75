"""Turns each support ticket into a JSON record: team, urgency and a summary. Made for run --each."""

from pydantic import BaseModel

from tuichat import aside, assistant, distribution, done, hole, listen, say, system, user, words

TEAMS = ("billing", "bug", "account", "feature", "other")
URGENCIES = ("low", "normal", "high")
INSTRUCTIONS = """You sort support tickets.
Category: billing (payments, invoices), bug (something is broken), account (login, profile), \
feature (a wish), other.
Urgency: high (work is blocked, or money or data is at risk), normal, low (no harm done)."""
EXAMPLES = {
    "Could you add a calendar view some day?": ("Wants a calendar view", "feature", "low"),
    "Sync has failed for our whole team since noon!": ("Sync fails for a whole team", "bug", "high"),
    "My invoice shows the wrong amount": ("Invoice amount is wrong", "billing", "normal"),
    "The sign-in code never arrives, so I am locked out": ("Is locked out", "account", "high"),
    "Are you hiring?": ("Asks about jobs", "other", "low"),
}


class Ticket(BaseModel):
    summary: str
    category: str
    urgency: str
    confidence: float  # the probability of the category


async def triage(text):
    yield system(INSTRUCTIONS)
    for example, (summary, category, urgency) in EXAMPLES.items():
        yield user(example)
        yield assistant(f"Summary: {summary}\nCategory: {category}\nUrgency: {urgency}")
    yield user(text)
    summary = yield assistant("Summary: ", hole("summary", words(2, 15), stop="\n", temperature=0))
    categories = yield assistant("\nCategory: ", distribution("category", TEAMS))
    urgencies = yield assistant("\nUrgency: ", distribution("urgency", URGENCIES))
    category, urgency = max(categories, key=categories.get), max(urgencies, key=urgencies.get)
    confidence = round(categories[category], 2)
    yield done(Ticket(summary=summary.strip(), category=category, urgency=urgency, confidence=confidence))


async def bot():
    while True:
        text = yield listen(add=False)
        ticket = yield aside(triage(text), fresh=True)  # so that no ticket sways the next
        yield say(ticket.model_dump_json(), add=False)
