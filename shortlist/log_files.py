"""The files in a release's `log/` folder that ingest writes."""

EVENTS, ITEMS, USERS = "events.parquet", "items.parquet", "users.parquet"
RECORDED = "recorded.parquet"  # the journal's events that the export lacks
ITEM_CHANGES, USER_CHANGES = "item_changes.parquet", "user_changes.parquet"  # from the journal
SET_ASIDE = "set_aside.csv"
