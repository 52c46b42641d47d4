from fleet.store.published.study import study_rows as study_rows
