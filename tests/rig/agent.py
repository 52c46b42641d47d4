"""Runs one step through the real agent on this machine."""

import os

from fleet.records import Host, ProbeStep
from fleet.transport.bundle import builtin_probes
from fleet.transport.channel import SHELL
from fleet.transport.command import CommandChannel
from fleet.transport.messages import Failure, Request, Result
from fleet.transport.session import Session

HERE = Host("here", via="local")


def request_for(probe, replicates=1, timeout=120, options=None, **more):
    probe = builtin_probes()[probe] if isinstance(probe, str) else probe
    return Request(ProbeStep(probe, replicates, {**probe.options, **(options or {})}, timeout), **more)


def run_step(env, probe, host=HERE, **more):
    """The step's results and its failures."""
    records = list(
        Session(CommandChannel(SHELL, {**os.environ, **env}), host).run(request_for(probe, **more))
    )
    return [[record for record in records if isinstance(record, kind)] for kind in (Result, Failure)]
