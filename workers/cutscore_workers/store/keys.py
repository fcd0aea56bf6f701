"""Every Redis key in the store. The prefix holds the version of this layout."""

from hashlib import sha256

PREFIX = "cutscore:1:"

# The truth.
LOG = PREFIX + "log:"  # + session id: a list of records, or of one that packs them
SEALS = PREFIX + "seals"  # session id -> seal
TAGS = PREFIX + "tags"  # open session's id -> a keyed hash of its head
DESIGNS = PREFIX + "designs"  # digest -> stored design
BANKS = PREFIX + "banks"  # digest -> stored bank
PUBLISHED = PREFIX + "published"  # name -> digest of the design that new sessions get
WITHDRAWN = PREFIX + "withdrawn:"  # + design's name: a set of item ids
UNSHARED = PREFIX + "unshared:"  # + design's name: those withdrawn from that name alone
REMOVALS = PREFIX + "removals"  # a list of JSON records of each archiving, erasure and loss
TOKENS = PREFIX + "tokens"  # hash of a token -> its name and scopes
REVOKED = PREFIX + "revoked"  # hashes, so that a restart cannot bring a token back
ID_SECRET = PREFIX + "id-secret"  # makes session ids from idempotency keys
SECTIONS = PREFIX + "sections"  # the 1EdTech sections that take new sessions
SECTION = SECTIONS + ":"  # + section's id: what it was opened with
CLOCK = PREFIX + "clock"  # beat_ms, the last heartbeat; and downtime_ms, a running total
ARCHIVED_ITEMS = PREFIX + "seen:"  # + hash of a reference: its archived sessions' items, in msgpack
RETIRED = PREFIX + "retired"  # hash of an id that has been used -> its archive, or nothing
ARCHIVED = PREFIX + "archived:"  # + hash of a reference: its archived sessions' ids, in msgpack
COPIES = PREFIX + "copies"  # a set that names backups, and archives with sessions not in RETIRED
UNERASED = PREFIX + "unerased:"  # + 16 bits of a reference's hash: a set that names its archives
SOURCES = PREFIX + "sources"  # a design file's path -> its digest and hashes when last published
SIGNERS = PREFIX + "signers"  # the public keys that live workers have been started with
REPLACED_SIGNERS = PREFIX + "replaced-signers"  # those of them that a later key has followed
TAKEN_OVER = PREFIX + "taken-over"  # exists once open logs are tagged
ACCEPTANCE = PREFIX + "acceptance"  # when a holder of the key last accepted shorter logs, tagged
CHANGES = PREFIX + "changes"  # counts the changes to designs, withdrawals and tokens
STORE_ID = PREFIX + "store-id"  # random; tells this store from another at the same address
COMMIT_TIMES = PREFIX + "marks"  # watermark -> the time of its last commit; see losses.py
MISSED_COMMITS = PREFIX + "missed-marks"  # watermark -> a commit time that the store lacks

# In passing.
SHOWN_RESULTS = PREFIX + "shown-results"  # design's name -> the counts behind its pass rate
REVIEWS = PREFIX + "reviews"  # design's name -> what `monitor` last found, as JSON
ADDRESSED = PREFIX + "addressed:"  # + hash of a command to many: when it was tried, and for whom
STOPPED = PREFIX + "stopped:"  # + hash of a room that is stopped: by whom, and since when
NOTHING = PREFIX + "nothing"  # never exists
WORKER_HEARTBEAT = PREFIX + "pulse:"  # + worker's name: expires unless the worker is well
ARCHIVING = PREFIX + "archiving"  # a channel, whose one subscriber may archive
BARRIER = PREFIX + "barrier"  # a channel that nobody listens to, as replication.py describes
INBOX = PREFIX + "inbox:"  # + worker: a channel of [reply channel, request ids, requests]
REPLIES = PREFIX + "replies:"  # + client: a channel of [inbox, request ids, replies]
SHARD_RESULT = PREFIX + "result:"  # + a run's id: a hash, as shard_results.py describes
UNCLAIMED = PREFIX + "unclaimed:"  # + job id: since when it has been neither waiting nor running
STUDY = PREFIX + "study:id:"  # + study id: a hash, as shard_results.py describes
STUDY_SIZES = PREFIX + "study:sizes"  # study id -> bytes
LEASE = PREFIX + "lease:"  # + hash of an OAuth2 access token
SIGN_IN = LEASE + "console:"  # + hash of a cookie of the console

# Rebuilt from the logs by `cutscore reindex`. Archived sessions are counted in USAGE alone.
USAGE = PREFIX + "usage:"  # + design's digest: counts of sessions, labels and items
INDEX = PREFIX + "index:"  # + facet: "start time:session id", in that order
ALL_SESSIONS = INDEX + "all"
DEADLINES = INDEX + "deadlines"  # open session -> a service time at or before its deadline
ROOMS = INDEX + "rooms"  # entry of an open session -> a hash of its room, as a number
LISTINGS = INDEX + "listings"  # session id -> its entry, and the indexes that hold it

# Each ending and amendment, as feed.py describes. It takes the rights of the indexes.
FEED = INDEX + "feed"

# Time that sessions are owed, as waits.py describes. They take the rights of the indexes.
WAITS = INDEX + "waits"  # a line for each wait, which begins with the session's id
REPORTERS = INDEX + "reporters"  # API process -> the service time up to which it has reported

RETIRED_FIELD_BYTES = 16
UNERASED_DIGITS = 4


def index(facet: str, value: str) -> str:
    """Name an index. The value is hashed, so that no key holds an examinee's reference."""
    return f"{INDEX}{facet}:{hashed(value)}"


def stopped(room: str) -> str:
    return STOPPED + hashed(room)


def archived_items(reference: str) -> str:
    return ARCHIVED_ITEMS + hashed(reference)


def archived(reference: str) -> str:
    return ARCHIVED + hashed(reference)


def unerased(reference: str) -> str:
    """Name a key that stays in the files after an erasure, and so must not single anyone out."""
    return UNERASED + hashed(reference)[:UNERASED_DIGITS]


def retired_field(session: str) -> bytes:
    """Return the field of RETIRED that stands for a session."""
    return sha256(session.encode()).digest()[:RETIRED_FIELD_BYTES]


def retired_field_of_hash(sha256_hex: str) -> bytes:
    return bytes.fromhex(sha256_hex)[:RETIRED_FIELD_BYTES]


def hashed(value: str) -> str:
    return sha256(value.encode()).hexdigest()[:32]
