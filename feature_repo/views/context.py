"""The fields that a request may bring with it."""

from feast import Field, RequestSource
from feast.types import Bool, Float32, String

from shortlist.attributes import Schema

TYPES = {"number": Float32, "flag": Bool, "category": String}


def context_source(schema: Schema) -> RequestSource | None:
    """None, if no context is declared."""
    fields = [Field(name=field.name, dtype=TYPES[field.kind], description=field.meaning) for field in schema.context]
    description = "What a caller says of a request, or of one item in it. Any field may be left out."
    return RequestSource(name="request_context", schema=fields, description=description) if fields else None
