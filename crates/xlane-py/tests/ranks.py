"""Runs a test's body on every rank of a new heap, in processes that the tests share."""

import functools
import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

import xlane

RANKS = 3
LONG = 60.0


def start_processes():
    return [ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in range(RANKS)]


_shared_processes = functools.cache(start_processes)


def _join(module, name, job, options):
    body = getattr(importlib.import_module(module), name)
    try:
        with xlane.Heap(8 << 20, ranks=RANKS, timeout=LONG, **job, **options) as heap:
            getattr(body, "body", body)(heap)
    except pytest.fail.Exception as failure:
        # That cannot be pickled.
        raise AssertionError(str(failure)) from failure


def run(body, processes=None, **options):
    """What each rank raised, or None."""
    id, place = xlane.unique_id(), (body.__module__, body.__name__)
    calls = [
        process.submit(_join, *place, {"unique_id": id, "rank": rank}, options)
        for rank, process in enumerate(processes or _shared_processes())
    ]
    return [call.exception(2 * LONG) for call in calls]


def on_ranks(body, **options):
    def test():
        errors = [error for error in run(body, **options) if error]
        if errors:
            # The others only saw a rank leave.
            raise min(errors, key=lambda error: isinstance(error, xlane.DisconnectedError))

    test.body = body
    return test
