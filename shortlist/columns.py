"""The names of the columns and the files that pass between stages."""

USER = "user_id"
ITEM = "item_id"
TIME = "timestamp"
RATING = "rating"
EVENT_TYPE = "event_type"
QUANTITY = "quantity"
WEIGHT = "weight"  # above zero for a positive; zero for an event that only counts as seen
EVENT_ID = "event_id"
REQUEST_ID = "request_id"
BASKET = "basket_id"
POSITION = "position"  # of an impression in its list, from 1
CONTEXT = "context"  # an event's values of the columns in `events.context`, as one JSON object

TITLE = "title"
KNOWN_FROM = "known_from"  # when attributes taken from event rows first appeared; null for rows of a table

STAMP = "event_timestamp"  # the moment from which a feature row holds

RANK = "rank"
SCORE = "score"


# In a release's `log/` folder.
EVENTS, ITEMS, USERS = "events.parquet", "items.parquet", "users.parquet"
RECORDED = "recorded.parquet"  # the journal's events that the export lacks
ITEM_CHANGES, USER_CHANGES = "item_changes.parquet", "user_changes.parquet"  # from the journal
ITEM_HISTORY, USER_HISTORY = "item_history.parquet", "user_history.parquet"  # from the user's files, by time
SET_ASIDE = "set_aside.csv"
