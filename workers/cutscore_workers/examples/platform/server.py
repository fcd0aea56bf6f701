"""A small exam platform: it shows and marks questions, and cutscore does the rest.

    cutscore serve design.toml --data exam-data &
    python server.py candidate-1 candidate-2

Both read the token from CUTSCORE_TOKEN, and this needs only its deliver scope. It prints a link
for each candidate. It stores nothing about them: each page asks cutscore where the session stands,
so a reload, a second tab or a restart changes nothing.
"""

import argparse
import csv
import hashlib
import hmac
import os
import secrets
import sys
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Template

from cutscore_schemas.http.api import Progress
from cutscore_workers.client import ApiError, Client

HERE = Path(__file__).parent
PAGE = Template((HERE / "page.html").read_text("utf-8"), autoescape=True)
FORM_BYTES = 4096


class Question(NamedTuple):
    """What a candidate may see. The key is kept apart, so that no page can be given it."""

    passage: str
    text: str
    options: dict[str, str]  # by letter


def read_questions(path: Path) -> tuple[dict[str, Question], dict[str, str]]:
    """Read a spreadsheet that was saved as CSV. Return its questions and its keys, by id."""
    questions, keys = {}, {}
    with path.open(encoding="utf-8-sig", newline="") as file:
        for number, row in enumerate(csv.DictReader(file, restval=""), 2):
            options = {x: text for x in "ABCDEF" if (text := row.get(f"option_{x.lower()}"))}
            item, key = row.get("id", "").strip(), row.get("key", "").strip().upper()
            if not (item and row.get("question") and key in options):
                sys.exit(f"{path}, row {number}: needs an id, a question, and an option as its key")
            if item in questions:
                sys.exit(f"{path}, row {number}: an earlier row has the id {item}")
            name = row.get("passage", "").strip()
            passage = (path.parent / f"{name}.txt").read_text("utf-8") if name else ""
            questions[item], keys[item] = Question(passage, row["question"], options), key
    return questions, keys


class Links:
    """Signs links, so that nobody can guess one, and no list of them need be kept."""

    def __init__(self, secret_file: Path, design: str) -> None:
        secret_file.touch(mode=0o600)
        if not secret_file.stat().st_size:
            secret_file.write_text(secrets.token_hex())
        self._secret = secret_file.read_bytes() + design.encode()  # a link is to one exam

    def to(self, page: str, name: str, **more: str) -> str:
        """Link to a page: `start` for a candidate's reference, or `sit` for a session's id."""
        return f"{page}?{urlencode({'id': name, 'code': self._code(page, name), **more})}"

    def check(self, page: str, name: str, code: str) -> None:
        if not hmac.compare_digest(code.encode(), self._code(page, name).encode()):
            raise HTTPException(404, "This link is not valid. Check that you have all of it.")

    def _code(self, page: str, name: str) -> str:
        return hmac.new(self._secret, f"{page} {name}".encode(), "sha256").hexdigest()[:32]


def show(status: int = 200, **parts: Any) -> Response:
    """Make a page that runs no script but its own, is not cached, and tells nobody its link."""
    nonce = secrets.token_hex(16)
    policy = f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'"
    headers = {
        "Content-Security-Policy": f"{policy}; form-action 'self'; frame-ancestors 'none'",
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
    }
    return HTMLResponse(PAGE.render(nonce=nonce, **parts), status, headers)


async def read_form(request: Request) -> dict[str, str]:
    body = b""
    async for part in request.stream():
        if len(body := body + part) > FORM_BYTES:
            raise HTTPException(413, "That answer is too long.")
    return dict(parse_qsl(body.decode(errors="replace")))


def create_app(client: Client, design: str, spreadsheet: Path, links: Links) -> FastAPI:
    app = FastAPI(openapi_url=None)
    questions, keys = read_questions(spreadsheet)

    def go_to(session: str, **more: str) -> Response:
        return RedirectResponse(links.to("sit", session, **more), 303)

    @app.get("/start")
    def welcome(id: str = "", code: str = "") -> Response:
        """Opening a link starts no clock, since a mail program may open it too."""
        links.check("start", id, code)
        return show(candidate=id)

    @app.post("/start")
    def start(id: str = "", code: str = "") -> Response:
        """One key gives one session, however often it is sent. So that is how we find it again."""
        links.check("start", id, code)
        key = hashlib.sha256(f"{design} {id}".encode()).hexdigest()
        return go_to(client.start(design, reference=id, key=key).session)

    @app.get("/sit")
    def sit(id: str = "", code: str = "", notice: str = "") -> Response:
        links.check("sit", id, code)
        at = client.resume(id)
        if at.continued_as:  # a proctor has let the candidate go on
            return go_to(at.continued_as)
        if at.item and at.item not in questions:
            raise ApiError(None, f"{at.item} is in the bank, but not in {spreadsheet}")
        question = questions[at.item] if at.item else None
        return show(at=at, question=question, notice=notice, link=links.to("sit", id))

    @app.post("/sit")
    def answer(
        form: Annotated[dict[str, str], Depends(read_form)], id: str = "", code: str = ""
    ) -> Response:
        """Answer the question that this tab showed. cutscore refuses it if that is out of date."""
        links.check("sit", id, code)
        item, position, chosen = (form.get(name, "") for name in ("item", "position", "option"))
        if not (position.isdecimal() and item in questions and chosen in questions[item].options):
            raise HTTPException(422, "Go back, and choose one of the options.")
        shown = Progress(session=id, position=int(position), item=item, outcome=None)
        try:
            at = client.answer(shown, int(chosen == keys[item]), response=chosen)
        except ApiError as error:
            if error.status != 409:
                raise
            return go_to(id, notice="refused")
        return go_to(id, notice="late") if at.too_late else go_to(id)

    @app.exception_handler(HTTPException)
    def refuse(_: Request, error: HTTPException) -> Response:
        return show(error.status_code, problem=error.detail)

    @app.exception_handler(ApiError)
    def apologise(_: Request, error: ApiError) -> Response:
        print(f"cutscore: {error}", file=sys.stderr)  # for the operator, and not the candidate
        return show(502, problem="The exam cannot be shown. Reload, or tell whoever runs it.")

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description="Give each candidate a link to an exam.")
    parser.add_argument("candidates", nargs="*", help="a reference for each, such as a number")
    parser.add_argument("--questions", type=Path, default=HERE / "questions.csv")
    parser.add_argument("--design", default="quiz", help="its published name")
    parser.add_argument("--service", default="http://127.0.0.1:8000", help="where cutscore is")
    parser.add_argument("--host", default="127.0.0.1", help="for others, use a proxy with HTTPS")
    parser.add_argument("--port", type=int, default=8080)
    options = parser.parse_args()
    if not (token := os.environ.get("CUTSCORE_TOKEN")):
        sys.exit("set CUTSCORE_TOKEN to a token that has the deliver scope")
    with Client(options.service, token) as client:
        try:
            links = Links(HERE / "links.secret", options.design)
            app = create_app(client, options.design, options.questions, links)
        except OSError as error:
            sys.exit(f"{error.filename}: {error.strerror}")
        except UnicodeError:
            sys.exit(f"save {options.questions} and its passages as UTF-8")
        for candidate in options.candidates:
            link = f"http://{options.host}:{options.port}/{links.to('start', candidate)}"
            print(candidate, link, flush=True)
        # Only warnings, since a log of requests would hold everyone's link.
        uvicorn.run(app, host=options.host, port=options.port, log_level="warning")


if __name__ == "__main__":
    main()
