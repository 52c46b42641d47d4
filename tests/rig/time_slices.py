"""How a die shares its time among processes, with the lengths that an H200 showed."""

TURN_SECONDS = 0.00205
SWITCH_SECONDS = 0.00022


def take_turns(wishes):
    """For each process, the stretches that it runs unbroken, given those in which it has work queued."""
    queued = {name: _joined(stretches)[::-1] for name, stretches in wishes.items()}
    ran = {name: [] for name in wishes}
    line, now, last = sorted(wishes), float("-inf"), None
    while True:
        for stretches in queued.values():
            while stretches and stretches[-1][1] <= now:
                stretches.pop()
        due = {name: max(queued[name][-1][0], now) for name in line if queued[name]}
        if not due:
            return {name: _joined(stretches) for name, stretches in ran.items()}
        name = min(due, key=due.get)
        begin = max(due.pop(name), now + (SWITCH_SECONDS if name != last else 0))
        now = min(queued[name][-1][1], max(begin + TURN_SECONDS, min(due.values(), default=float("inf"))))
        if now > begin:
            ran[name].append((begin, now))
        line.remove(name)
        line.append(name)
        last = name


def _joined(stretches):
    joined = []
    for begin, end in sorted(stretches):
        if joined and begin <= joined[-1][1] + 1e-6:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((begin, end))
    return joined
