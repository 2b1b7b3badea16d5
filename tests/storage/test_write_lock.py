import os
import signal
import threading
import time

import pytest

from tests.subprocesses import run_in_child, start_child
from verosim_storage.errors import LockTimeoutError
from verosim_storage.write_lock import WriteLock


def test_write_lock_waits_until_release_or_timeout(tmp_path):
    lock, start_time = WriteLock(tmp_path, 0), time.monotonic()
    with pytest.raises(LockTimeoutError, match=rf"{tmp_path} for more than timeout=0\.05 s"):
        WriteLock(tmp_path, 0.05)
    assert time.monotonic() - start_time >= 0.05
    threading.Timer(0.02, lock.release).start()
    WriteLock(tmp_path, 30).release()


def test_forked_child_neither_holds_nor_releases_the_parent_lock(tmp_path):
    lock = WriteLock(tmp_path, 0)
    assert run_in_child(lambda: (lock.is_held, lock.release())) == (False, None)
    with pytest.raises(LockTimeoutError):
        WriteLock(tmp_path, 0)
    lock.release()


def test_write_lock_is_released_when_its_process_dies_before_a_forked_child(tmp_path):
    def hold_lock(send):
        lock = WriteLock(tmp_path, 0)
        if os.fork() == 0:
            send(os.getpid())
        time.sleep(60)
        os._exit(lock.is_held)

    with start_child(hold_lock) as child:
        orphan_pid = child.receive()
        with pytest.raises(LockTimeoutError):
            WriteLock(tmp_path, 0)
    try:
        WriteLock(tmp_path, 0).release()
    finally:
        os.kill(orphan_pid, signal.SIGKILL)


def test_writer_that_relocks_in_a_loop_cannot_starve_another(tmp_path):
    def lock_repeatedly(send):
        while True:
            lock = WriteLock(tmp_path, 30)
            send(None)
            time.sleep(0.02)
            lock.release()

    with start_child(lock_repeatedly) as child:
        for _ in range(3):
            child.receive()
            WriteLock(tmp_path, 30).release()
        # Without the queue, acquiring would need a poll in the microseconds between the child's release and relock.
        assert len(child.kill()) < 20
