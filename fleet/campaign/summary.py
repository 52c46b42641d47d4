from fleet.campaign.progress.summary import FoldedFailure, RunSummary, fold  # noqa: F401
