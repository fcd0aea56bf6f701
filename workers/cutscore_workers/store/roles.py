"""The Redis users of a service: what each kind of process needs, and nothing more."""

import re
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple

from cutscore_schemas.errors import CutscoreError
from cutscore_workers.store import keys
from cutscore_workers.store.commands import RedisClient
from cutscore_workers.store.connection import denials

# Every command on a value of these types, since they reach only the keys that are named.
_GRANTED = (
    "+@string +@hash +@list +@set +@sortedset +@stream +@transaction -@dangerous +del +unlink "
    "+exists +expire +pexpire +persist +ttl +eval +evalsha +script|load +subscribe +unsubscribe "
    "+pubsub|numsub +ping +time +info +role +wait +select +client|setname +client|info"
)
_NEEDED = (
    "get set del exists expire hget hmget hgetall hset hdel hincrby rpush lpop lrange lindex "
    "sadd smembers zadd zrem eval evalsha time info"
)
_MOST_ARGUMENTS = 3


class Role(NamedTuple):
    """The keys, channels and commands of one kind of process."""

    title: str
    reads: list[str]  # patterns of keys
    writes: list[str]
    channels: list[str]
    needs: str = ""  # commands
    may_use: str = ""  # commands that a hosted server may withhold
    may_read: Sequence[str] = ()  # keys that it needs only if it is given the signing key

    def rules(self, *, has_read_only_keys: bool = True) -> list[str]:
        """List its ACL rules. Before Redis 7, whoever may read a key may write it."""
        reading = "%R~" if has_read_only_keys else "~"
        return [
            *(f"~{pattern}" for pattern in self.writes),  # the server tries them in this order
            *(reading + pattern for pattern in (*self.reads, *self.may_read)),
            "resetchannels",
            *(f"&{pattern}" for pattern in self.channels),
            *_GRANTED.split(),
            *(f"+{command}" for command in f"{self.needs} {self.may_use}".split()),
        ]


_LOSSES = [keys.STORE_ID, keys.COMMIT_TIMES, keys.MISSED_COMMITS]
_DESIGNS = [keys.DESIGNS, keys.BANKS]
_CHOICES = [keys.PUBLISHED, keys.WITHDRAWN + "*", keys.UNSHARED + "*", keys.CHANGES]
_LOGS = [keys.LOG + "*", keys.TAGS, keys.SEALS]
_DERIVED = [keys.USAGE + "*", keys.INDEX + "*", keys.RETIRED, keys.CLOCK]
_STUDIES = [keys.STUDY + "*", keys.STUDY_SIZES]
_TOKENS = [keys.TOKENS, keys.REVOKED, keys.LEASE + "*", keys.ID_SECRET]
_SECTIONS = [keys.SECTIONS, keys.SECTION + "*"]
_SERVING = [keys.NOTHING, keys.UNCLAIMED + "*", *_LOSSES]
_DELIVERY = [keys.REPLIES + "*", keys.INBOX + "*", keys.BARRIER]
_OF_ARCHIVED = [keys.ARCHIVED + "*", keys.ARCHIVED_ITEMS + "*"]
_SHOWN = [keys.ARCHIVED + "*", keys.REVIEWS, keys.WORKER_HEARTBEAT + "*", "rq:workers:*"]
_OF_THE_KEY = [keys.SIGNERS, keys.REPLACED_SIGNERS, keys.TAKEN_OVER, keys.REMOVALS]
_STUDY_NAMES = "[^_:]*"  # those of other queues' jobs and workers begin with an underscore
_STUDY_JOBS = [
    "rq:queues",
    "rq:*:cutscore-batch*",
    f"rq:job:{_STUDY_NAMES}",
    f"rq:job::{_STUDY_NAMES}",
]


def _shard_worker(title: str, queue: str, names: str, reads: list[str], writes: list[str]) -> Role:
    """Describe a worker that reaches only its own queue, and jobs and workers with such `names`."""
    kinds = "job", "job:", "worker", "execution", "executions", "results"
    of_rq = ["rq:workers", "rq:queues", f"rq:*:{queue}*", *(f"rq:{kind}:{names}" for kind in kinds)]
    return Role(
        title,
        reads=[*_LOSSES, "rq:suspended", "rq:rl-keys", *reads],
        writes=[keys.NOTHING, keys.WORKER_HEARTBEAT + names, *of_rq, *writes],
        channels=[f"rq:pubsub:{names}"],
    )


ROLES = {
    "api": Role(
        "the API",
        reads=_LOGS + _DERIVED + _SHOWN,
        writes=[
            *_SERVING,
            *_DESIGNS,
            *_CHOICES,
            *_TOKENS,
            *_STUDIES,
            *_STUDY_JOBS,
            *_SECTIONS,
            keys.SHOWN_RESULTS,
            keys.ADDRESSED + "*",
            keys.STOPPED + "*",
        ],
        channels=_DELIVERY,
        needs="publish",
        may_use="config|get",
        may_read=[keys.TAKEN_OVER, keys.ACCEPTANCE],
    ),
    "live": Role(
        "a live worker",
        reads=[*_DESIGNS, *_CHOICES, *_OF_ARCHIVED, keys.ACCEPTANCE, keys.STOPPED + "*"],
        writes=[*_LOGS, *_DERIVED, *_SERVING, *_OF_THE_KEY, keys.WORKER_HEARTBEAT + "*", "rq:*"],
        channels=[*_DELIVERY, "rq:pubsub:_live-*"],
        needs="publish",
    ),
    "study": _shard_worker("a study worker", "cutscore-batch", _STUDY_NAMES, [], _STUDIES),
    "audit": _shard_worker(
        "an auditing worker",
        "cutscore-audit",
        "_audit-*",
        _LOGS + _DESIGNS,
        [keys.SHARD_RESULT + "*"],
    ),
    "operator": Role(
        "an operator",
        reads=[],
        writes=[keys.PREFIX + "*", "rq:*"],
        channels=[keys.PREFIX + "*", "rq:*"],
        needs="publish scan",
        may_use="config|get bgrewriteaof bgsave slowlog|reset sync psync replconf",
    ),
}

# Of replicas and sentinels.
_REPLICATION = (
    "resetchannels &__sentinel__:hello +psync +replconf +ping +info +role +multi +exec +slaveof "
    "+replicaof +failover +subscribe +publish +config|rewrite +client|setname +client|kill "
    "+script|kill"
)
USERS = (*ROLES, "replication")


def acl_file(passwords: Mapping[str, str], *, has_read_only_keys: bool = True) -> str:
    """Write an `aclfile` with those of `USERS` that have a password, and nobody else."""
    # A server replays its append-only file with the rights of the default user, even if it is off.
    lines = ["user default off ~* &* +@all"]
    for name, password in passwords.items():
        role = ROLES.get(name)
        rules = role.rules(has_read_only_keys=has_read_only_keys) if role else [_REPLICATION]
        lines.append(f"user {name} on #{sha256(password.encode()).hexdigest()} {' '.join(rules)}")
    return "\n".join(lines) + "\n"


def add_users(redis: RedisClient) -> None:
    """Give a local server a user for each role. Its socket is private, so they need no password."""
    is_recent = int(str(redis.info("server")["redis_version"]).split(".")[0]) >= 7
    for name, role in ROLES.items():
        rules = role.rules(has_read_only_keys=is_recent)
        redis.execute_command("ACL", "SETUSER", name, "reset", "on", "nopass", *rules)


def require_access(redis: RedisClient, name: str, *, is_replicated: bool = False) -> None:
    """Refuse a user that lacks something which this role needs, and say what."""
    role = ROLES[name]
    commands = f"{_NEEDED} {role.needs}".split() + ["role", "wait", "publish"] * is_replicated
    harmless = {"publish": keys.BARRIER}
    # A wrong number of arguments is refused before rights are checked, so each number is tried.
    probes = [
        (
            f"the command {command.upper()}",
            (command, *[harmless.get(command, keys.NOTHING)] * count),
        )
        for command in commands
        for count in range(_MOST_ARGUMENTS + 1)
    ]
    probes += [(f"reading {pattern}", ("GET", _instance(pattern))) for pattern in role.reads]
    probes += [(f"writing {pattern}", ("DEL", _instance(pattern))) for pattern in role.writes]
    channels = [pattern for pattern in role.channels if is_replicated or pattern != keys.BARRIER]
    probes += [(f"the channel {p}", ("SUBSCRIBE", _instance(p))) for p in channels]
    refusals = denials(redis, [words for _, words in probes])
    lacking = dict.fromkeys(
        what
        for (what, _), refusal in zip(probes, refusals, strict=True)
        if refusal and ("to run" in refusal or not what.startswith("the command"))
    )
    if lacking:
        raise CutscoreError(
            f"this Redis user lacks what {role.title} needs: {', '.join(lacking):.600}. "
            f"Use the user `{name}`, which `cutscore users` defines"
        )


def _instance(pattern: str) -> str:
    """Make up a key or channel that matches a pattern."""
    return re.sub(r"\[.*?\]|\*", "0", pattern)
