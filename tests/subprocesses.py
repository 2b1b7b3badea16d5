"""Child processes. A forked child inherits the compiled kernels, and its crash does not end the test run."""

import multiprocessing
import subprocess
import sys
import traceback
from contextlib import contextmanager

FORK = multiprocessing.get_context("fork")
TIMEOUT_SECONDS = 120


class ChildProcess:
    """Runs `function(send)`. The parent receives each message passed to `send`, and then the return value."""

    def __init__(self, function):
        self._receiver, sender = FORK.Pipe(duplex=False)
        self.process = FORK.Process(target=self._run_function, args=(function, sender))
        self.process.start()
        sender.close()

    @staticmethod
    def _run_function(function, sender):
        try:
            sender.send((True, function(lambda message: sender.send((True, message)))))
        except BaseException:
            sender.send((False, traceback.format_exc()))

    def receive(self):
        assert self._receiver.poll(TIMEOUT_SECONDS), f"the child sent no message within {TIMEOUT_SECONDS} s"
        try:
            is_success, message = self._receiver.recv()
        except EOFError:
            self.process.join()
            raise ChildProcessError(f"the child exited with status {self.process.exitcode}") from None
        assert is_success, message
        return message

    def kill(self):
        """Send SIGKILL, and return the messages that were not yet received."""
        self.process.kill()
        self.process.join()
        pending_messages = []
        while True:
            try:
                pending_messages.append(self.receive())
            except ChildProcessError:
                return pending_messages


@contextmanager
def start_child(function):
    child = ChildProcess(function)
    try:
        yield child
    finally:
        child.process.kill()
        child.process.join()


def run_in_child(function):
    with start_child(lambda _: function()) as child:
        return child.receive()


def run_python(program, *arguments, **options):
    """Run `program` in a new interpreter, and return its standard output. `options` go to `subprocess.run`."""
    process = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout
