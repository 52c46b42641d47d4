from fleet.campaign.progress.journal import saving_state  # noqa: F401
