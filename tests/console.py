"""The console on a store of the test's own, and ways to work it in Chromium."""

import socket
from contextlib import contextmanager
from threading import Thread
from types import SimpleNamespace

import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount

from cutscore_workers.console.app import create_console
from cutscore_workers.errors import UnavailableError
from cutscore_workers.listings import with_source


@contextmanager
def serving_console(site):
    """Serve it from a thread, with no workers. Gives the site a `home` and an auditor's `token`."""

    async def from_source(read, *arguments):
        return with_source(site, site.key, None, read, *arguments)

    async def no_worker(*_):
        raise UnavailableError("no live worker is answering")

    site.token = site.tokens.create("auditor", ["audit"])
    backend = SimpleNamespace(
        store=site, from_source=from_source, require_workers=no_worker, ask=no_worker
    )
    app = Starlette(routes=[Mount("/console", create_console(backend))])
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        site.home = f"http://127.0.0.1:{listener.getsockname()[1]}/console/"
        (thread := Thread(target=server.run, args=([listener],))).start()
        try:
            yield site
        finally:
            server.should_exit = True
            thread.join()


def sign_in(page, console, token=None, at=""):
    page.goto(console.home + at)
    page.get_by_label("Token").fill(token or console.token)
    follow(page, "button", "Sign in")


def press(page, name, key="Tab"):
    """Reach a link or a button by the keyboard alone, in a few strokes, and follow it."""
    for _ in range(20):
        page.keyboard.press(key)
        if page.evaluate("document.activeElement.innerText") == name:
            with page.expect_navigation():
                return page.keyboard.press("Enter")
    raise AssertionError(f"{name} is out of reach on: {page.inner_text('body')}")


def refresh(page):
    """Have a page bring itself up to date now, as it does every few seconds."""
    page.evaluate("refresh()")


def follow(page, role, name):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).click()
