"""What a proctor's form asks for, and the requests that it stands for."""

from collections.abc import Mapping
from urllib.parse import urlencode

from cutscore.wording import counted
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.http.api import MAX_MINUTES, PROCTOR_BODIES, Intervened
from cutscore_schemas.session.command_table import PROCTOR_COMMANDS
from cutscore_schemas.session.events import ROOM_SCOPE
from cutscore_schemas.validation import validate
from cutscore_workers.live import requests
from cutscore_workers.live.proctoring import Ask, doubt_about, intervene_in_all, intervene_in_each
from cutscore_workers.store.store import Store

TAKE_BACK = "take-back"  # an extension by negative minutes
TICK = "tick:"  # + a session's id names its box, whose value is the pause that the page showed


class Action:
    """A form as it was sent. Whatever stops it, it can be shown and sent again, and acts once."""

    def __init__(self, form: Mapping[str, str]) -> None:
        self.form, self.session, self.room = form, form.get("id"), form.get("room")
        self.verb, _, self._whom = form.get("command", "").partition(" ")
        self.name = "extend" if self.verb == TAKE_BACK else self.verb
        self._ticked = {n.removeprefix(TICK): form[n] for n in form if n.startswith(TICK)}
        row = PROCTOR_COMMANDS.get(self.name)
        self.takes_minutes = row.minutes if row else None
        self.is_whole = bool(
            row and form.get("key") and (self.session or (self.room and row.for_all))
        )

    def __str__(self) -> str:
        """Say what is asked, as in "Extend everyone in Hall B"."""
        some = counted(len(self._ticked), "ticked session") if self._whom else "everyone"
        whom = self.form.get("who", self.session) if self.session else f"{some} in {self.room}"
        return f"{'Take time back from' if self.verb == TAKE_BACK else self.verb.title()} {whom}"

    @property
    def minutes(self) -> float:
        """The time to add, which is negative if it is taken back."""
        typed = self.form.get("minutes", "") if self.takes_minutes else ""
        if typed in ("", "0") and self.takes_minutes != "required":
            return 0
        try:
            if 0.001 <= (minutes := float(typed)) <= MAX_MINUTES:
                return -minutes if self.verb == TAKE_BACK else minutes
        except ValueError:
            pass
        raise CutscoreError("give the number of minutes, such as 5")

    @property
    def doubt(self) -> str | None:
        """Why the proctor must confirm this, if they must and have not."""
        is_confirmed = self.form.get("confirmed") == self.form.get("minutes")
        return None if is_confirmed else doubt_about(self.minutes)

    def address(self, search: Mapping[str, str], **more: object) -> str:
        """Return the address of the page that the form is on."""
        if self.session:
            return f"session?{urlencode({'id': self.session, **search, **more})}"
        return f"room?{urlencode({'name': self.room})}"

    def request(self, by: str) -> requests.Request:
        given: dict[str, object] = {"note": self.form.get("note")}
        given |= {"minutes": self.minutes} if self.takes_minutes else {}
        given |= {"room": self.room} if self.name == "continue" else {}
        said = dict(validate(PROCTOR_BODIES[self.takes_minutes], given, self.verb))
        key = f"{self.form['key']} {self.form['command']} {self.minutes}"
        return requests.proctor(self.name, by, key, session=self.session or "", **said)

    async def send_to_room(self, store: Store, ask: Ask, request: requests.Request) -> Intervened:
        """Send its request to the whole room, or singly to those who are ticked."""
        if not self._whom:
            return await intervene_in_all(store, ask, request, room=self.room)
        if not self._ticked:
            raise CutscoreError("nobody is ticked. Go back, and tick those whom it is for")
        of_room = {**(request.fields or {}), "scope": ROOM_SCOPE}
        each = (
            request._replace(session=session, fields=of_room)
            if (self.name, pause) == ("resume", ROOM_SCOPE)
            else request._replace(session=session)
            for session, pause in self._ticked.items()
        )
        return await intervene_in_each(ask, each)
