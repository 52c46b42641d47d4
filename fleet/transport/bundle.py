"""The agent as the controller sees it: the probes that it can run, and its files on their way."""

import ast
import base64
import functools
import json
import zlib
from pathlib import Path, PurePath

from fleet.agent import sources
from fleet.errors import InputError
from fleet.records import Host, Probe
from fleet.transport.messages import Request

MAX_PROBE_BYTES = 1 << 20
_CONSTANTS = ("TABLE", "NEEDS", "OPTIONS", "CHOICES", "TIMEOUT")


def _constants(tree: ast.Module) -> dict[str, object]:
    found = {}
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                if name in _CONSTANTS:
                    found[name.lower()] = ast.literal_eval(value)
    return found


@functools.cache
def builtin_probes() -> dict[str, Probe]:
    probes = {}
    for file, source in sorted(sources.files().items()):
        if file.startswith("probes/") and not file.endswith("__init__.py"):
            name = PurePath(file).stem.replace("_", "-")
            probes[name] = Probe(name, **_constants(ast.parse(source)))  # type: ignore[arg-type]
    return probes


def read_probe(path: Path) -> Probe:
    """A user's own probe. Its rows go to the `custom` table."""

    def refuse(why: object) -> InputError:
        hint = (
            "A probe defines measure(options, gpu), and may set NEEDS, OPTIONS and TIMEOUT to plain values."
        )
        return InputError("bad-probe", f"{path}: {why}", hint)

    try:
        if path.stat().st_size > MAX_PROBE_BYTES:
            raise refuse("it is larger than 1 MiB.")
        source = path.read_text(encoding="utf-8-sig")
        tree = ast.parse(source)
        constants = {
            "needs": "cupy",
            "options": {},
            "choices": {},
            "timeout": Probe.timeout,
            **_constants(tree),
        }
        json.dumps(constants)
    except (OSError, ValueError, SyntaxError, TypeError, RecursionError) as error:
        raise refuse(error) from None
    if not any(isinstance(node, ast.FunctionDef) and node.name == "measure" for node in tree.body):
        raise refuse("it has no function `measure`.")
    match constants:
        case {
            "needs": "nothing" | "driver" | "cupy" | "torch" as needs,
            "options": dict(options),
            "choices": dict(choices),
            "timeout": int() | float() as timeout,
        } if timeout > 0:
            return Probe(path.stem, "custom", needs, options, choices, timeout, source)
    raise refuse(
        'NEEDS must be "nothing", "driver", "cupy" or "torch", OPTIONS a dict, TIMEOUT seconds.'
    )


def program(marker: str) -> str:
    """The text for `python -c`."""
    return f"{sources.read('loader.py')}attend({marker!r})\n"


def files_for(kernels: bool) -> frozenset[str]:
    """Compiled kernels are large, so they go only with a call that launches them."""
    return frozenset(name for name in sources.files() if kernels or not name.endswith(".bin"))


# Each line is a comment, in case a shell should read it in the agent's place.
@functools.cache
def files_line(names: frozenset[str]) -> bytes:
    files = json.dumps({name: sources.read(name) for name in names}).encode()
    return b"#%s\n" % base64.b64encode(zlib.compress(files, 4))


def call_line(call: dict[str, object]) -> bytes:
    return b"#%s\n" % json.dumps(call).encode()


def standalone_script(request: Request, marker: str = "fleet") -> str:
    """The agent and one request as a single file for `python3`, which prints the same framed records."""
    argument = request.for_agent(Host("standalone"))
    call = {"marker": marker, "module": "step", "function": "run", "argument": argument}
    encoded = json.dumps({**call, "timeout": request.patience, "attached": False}).encode()
    return f"{sources.read('loader.py')}start({sources.packed()!r}, {encoded!r})\n"
