"""The real app, sending itself messages without end and logging what it is told. Run by `test_kills`."""

import sys
from pathlib import Path

from tuichat.cli.main import main
from tuichat.kernel import messages
from tuichat.kernel.client import KernelClient
from tuichat.language.events import Rebuilt, TurnEnded, TurnStarted

log = Path(sys.argv.pop(1)).open("a", buffering=1)  # noqa: SIM115
deliver = KernelClient._deliver
state = {"finished": 0, "running": None}


def pilot(client, event):
    if isinstance(event, messages.Asked):
        log.write("asked -\n")
        client.send(messages.Answer(event.question, "deny"))
        return
    if isinstance(event, Rebuilt):
        ends = [e for e in event.events if isinstance(e, TurnEnded)][1:]
        state["finished"] = sum(end.status == "done" for end in ends)
    elif isinstance(event, TurnStarted):
        state["running"] = event.message
        if event.message:
            log.write(f"started {client.pid}\n")
    elif isinstance(event, TurnEnded) and state["running"]:
        log.write(f"{event.status} {event.turn}\n")
        state["finished"] += event.status == "done"
    elif isinstance(event, messages.Idle):
        # A message whose turn was killed is sent again, as a user would.
        client.send(messages.Send(f"message {state['finished']}"))
    deliver(client, event)


KernelClient._deliver = pilot
main()
