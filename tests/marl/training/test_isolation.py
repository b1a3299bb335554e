"""Calls in forked processes."""

import contextlib
import functools
import os
import signal
import time

import psutil
import pytest
from commands import wait_until

from marl_traffic.envs.errors import InputError, SumoCrashError
from marl_traffic.envs.temporary_files import TemporaryDirectory
from marl_traffic.training.forked_runners import ForkedRunners
from marl_traffic.training.isolation import CAN_FORK, ForkedFunction, iterate_forked

pytestmark = pytest.mark.skipif(not CAN_FORK, reason="needs fork")


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def raise_input_error():
    raise InputError("test error")


def test_every_function_runs_once_in_one_of_the_processes():
    functions = [functools.partial(lambda value: (value, os.getpid()), value) for value in range(7)]
    results = list(iterate_forked(functions, process_count=3))
    assert sorted((index, value) for index, (value, _) in results) == [(index, index) for index in range(7)]
    assert len({pid for _, (_, pid) in results} - {os.getpid()}) == 3


@pytest.mark.parametrize(("function", "error_class"), [(kill_process, SumoCrashError), (raise_input_error, InputError)])
def test_failure_is_raised_without_waiting_for_other_functions(function, error_class):
    with pytest.raises(error_class):
        list(iterate_forked([signal.pause, function], process_count=2))


def test_reply_to_an_abandoned_call_is_not_returned():
    with contextlib.closing(ForkedFunction(str.upper)) as child:
        child.submit("abandoned")
        assert child("next") == "NEXT"


def test_child_that_died_between_calls_is_reported_and_replaced():
    with contextlib.closing(ForkedFunction(os.getpid)) as child:
        first_pid = child()
        os.kill(first_pid, signal.SIGKILL)
        os.waitid(os.P_PID, first_pid, os.WEXITED | os.WNOWAIT)
        child.submit()
        with pytest.raises(SumoCrashError, match="exit code -9"):
            child.get_result()
        assert child() != first_pid


def test_closing_removes_the_temporary_files_of_the_child():
    directories = []

    def create_directory():
        directories.append(TemporaryDirectory())
        return directories[0].path

    with contextlib.closing(ForkedFunction(create_directory)) as child:
        path = child()
        assert path.exists()
    assert not path.exists()


def test_idle_child_has_the_lowest_priority():
    with contextlib.closing(ForkedFunction(time.sleep, runs_when_idle=True)) as child:
        child.submit(0)
        assert os.sched_getscheduler(child._child_pid) == os.SCHED_IDLE


def test_idle_child_is_reaped_in_the_background_without_the_privilege_to_raise_its_priority(monkeypatch):
    def reject_change(*_):
        raise PermissionError

    monkeypatch.setattr(os, "sched_setscheduler", reject_change)
    child = ForkedFunction(os.getpid, runs_when_idle=True)
    pid = child()
    assert child.close() is None
    wait_until(lambda: not psutil.pid_exists(pid))


class CountingRunner:
    def __init__(self):
        self.count = 0

    def increment(self, step):
        self.count += step
        return self.count


def test_only_the_first_runner_keeps_its_state_between_calls():
    runner = CountingRunner()
    with contextlib.closing(ForkedRunners(runner, spare_count=1)) as runners:
        for _ in range(2):
            pending = [runners.submit(runner_id, "increment", {"step": 5}) for runner_id in runners.ids]
            counts = [get_result() for get_result in pending]
    assert (counts, runner.count) == ([10, 5], 0)
