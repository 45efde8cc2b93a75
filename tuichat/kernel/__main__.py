import signal
import sys

# Stop's signal may come while the imports below still run, and by default it would end the process.
signal.signal(signal.SIGUSR1, signal.SIG_IGN)

from tuichat.kernel.process import main  # noqa: E402

main(int(sys.argv[1]))
