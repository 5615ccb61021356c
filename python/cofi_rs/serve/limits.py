"""Request limits."""

MAX_HEADER_BYTES = 64 * 1024
"""The request line and the headers together."""
HEADER_TIMEOUT_SECONDS = 10.0
"""From the start of a connection, or the first byte of a later request."""
MAX_BODY_BYTES = 256 * 1024
BODY_TIMEOUT_SECONDS = 10.0
MAX_LIST_LENGTH = 1_000
MAX_BATCH_SIZE = 1_000
"""Users per recommend request, or pairs per predict request."""
MAX_RESPONSE_ROWS = 10_000
"""The product len(users) × n."""
MAX_ITEM_IDS = 10_000
"""Per history or filter."""
MAX_ATTRIBUTES = 32
"""In each of where, max_items_per_group and extra_columns."""
MAX_WRITE_ROWS = 10_000
"""Events, items or ids per write request."""
MAX_WRITE_ID_LENGTH = 1_000
MAX_SEARCH_LENGTH = 200
MAX_PENDING_REQUESTS = 64
"""Running and queued requests per executor."""
MAX_PENDING_WRITES = 1_024
MAX_PENDING_WRITE_ROWS = 100_000
MAX_UNMERGED_EVENTS = 500_000
"""Acknowledged events that only their own users' queries reflect."""
