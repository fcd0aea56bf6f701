"""Fixtures for the commands on recorded sessions."""

import sys

import pytest

from cutscore_workers.cli import main
from cutscore_workers.opening import OpenedStore
from cutscore_workers.signing.keyring import ensure_signer, key_path
from cutscore_workers.store.keys import COMMIT_TIMES
from cutscore_workers.store.tombstones import own_files


@pytest.fixture
def cutscore(tmp_path, monkeypatch, capsys):
    """Run a command in this process and in an empty folder. Returns all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["cutscore", *map(str, arguments)])
        with pytest.raises(SystemExit) as exited:
            main()
        printed = "".join(capsys.readouterr())
        assert exited.value.code == status, printed
        return printed

    return run


class Site(OpenedStore):
    """A real store with a signing key. `at` holds the options that name it."""

    def __init__(self, opened):
        super().__init__(opened.redis, opened.url, None, opened.server)
        self.folder = opened.server.folder
        self.at = ("--data", self.folder)
        self.key = key_path(self.folder, None)
        self.signer = ensure_signer(self.key)


@pytest.fixture
def site(real_store):
    for key in real_store.redis.scan_iter("cutscore:*"):
        if key != COMMIT_TIMES.encode():  # or the store would have gone backwards
            real_store.redis.delete(key)
    own_files(real_store)[0].unlink(missing_ok=True)  # since the next test uses the same ids
    return Site(real_store)
