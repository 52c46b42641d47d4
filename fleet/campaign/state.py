from fleet.campaign.progress.saved import SavedRun

RunState = SavedRun
