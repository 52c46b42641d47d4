"""The user's command for a scheduled run that went wrong."""

import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from fleet.campaign.schedules import Outcome
from fleet.text import plain, printable, to_json

HOOK_SECONDS = 300
SUMMARY_CHARACTERS = 4000
KEPT_OUTPUT_BYTES = 500


def run_hook(command: str, outcome: Outcome, folder: str) -> str | None:
    """Why the hook failed, if it did. The facts hold text from nodes, so they never enter the command."""
    facts = {"event": outcome.status, **plain(outcome)}
    del facts["hook_error"]
    variables = {
        "FLEET_EVENT": outcome.status,
        "FLEET_SCHEDULE": outcome.schedule,
        "FLEET_RUN_ID": outcome.run_id or "",
        "FLEET_DATASET": outcome.dataset,
        "FLEET_SUMMARY": "\n".join(map(printable, outcome.mismatches + outcome.failures))[
            :SUMMARY_CHARACTERS
        ],
    }
    try:
        # A file, so that a child that the hook leaves in the background holds nothing up.
        with tempfile.TemporaryFile() as output:
            status = _wait_for(command, to_json(facts) + "\n", variables, folder, output.fileno())
            output.seek(max(output.seek(0, os.SEEK_END) - KEPT_OUTPUT_BYTES, 0))
            said = output.read().decode(errors="replace").strip()
    except subprocess.TimeoutExpired:
        return f"The hook was stopped after {HOOK_SECONDS} s."
    except OSError as error:
        return f"The hook could not start: {error}."
    return f"The hook exited with status {status}. {said}".strip() if status else None


def _wait_for(command: str, facts: str, variables: dict[str, str], folder: str, output: int) -> int:
    with subprocess.Popen(
        ["/bin/sh", "-c", command],
        # The folder's loss may be the very failure to report.
        cwd=folder if Path(folder).is_dir() else "/",
        env={**os.environ, **variables},
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        start_new_session=True,
    ) as hook:
        try:
            hook.communicate(facts.encode(), timeout=HOOK_SECONDS)
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(hook.pid, signal.SIGKILL)
            raise
        return hook.returncode
