from fleet.campaign.shell import run_shell  # noqa: F401
