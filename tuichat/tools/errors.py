from tuichat.tools.demo.web import Offline, Throttled

__all__ = ["Offline", "Throttled"]
