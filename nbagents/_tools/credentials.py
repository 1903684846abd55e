"""Which files hold credentials, and where a folder has them."""

from __future__ import annotations

import fnmatch
import functools
import os
import re
import stat
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nbagents._core.faults import ToolError

MOST = 1_000  # that a sandbox hides: each is a mount, and an argument of its command line

# Files and whole folders, by how their path ends. Programs keep them in the home folder.
PLACES = (
    *(".ssh", ".aws", ".gnupg", ".password-store", ".config/gcloud", ".kube/config"),
    *(".docker/config.json", ".config/gh/hosts.yml", ".codex/auth.json", ".m2/settings.xml"),
    *(".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".huggingface/token"),
    *(".cargo/credentials.toml", ".gem/credentials", ".kaggle/kaggle.json", ".dbt/profiles.yml"),
    *(".snowflake/connections.toml", ".config/rclone/rclone.conf", ".streamlit/secrets.toml"),
    *(".azure/accesstokens.json", ".azure/msal_token_cache.json", ".claude/.credentials.json"),
)
_NAMES = (
    *(".env", ".env[._-]*", "*.env", ".envrc", ".flaskenv", ".renviron", ".dev.vars"),
    *("[._]netrc", ".npmrc", ".pypirc", ".git-credentials", ".pgpass", "pgpass.conf", ".my.cnf"),
    *(".htpasswd", ".s3cfg", ".boto", ".dockercfg", ".databrickscfg", ".vault-token"),
    *("kubeconfig", "*.kubeconfig", "*.tfstate", "kaggle.json", "*accesskeys.csv", "rootkey.csv"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"),
    *("*.p12", "*.pfx", "*.p8", "*.ppk", "*.jks", "*.keystore", "*.keytab", "*.kdbx"),
    *("client_secret*.json", "service[_-]account.json", "serviceaccount.json"),
    *("service[_-]account[._-]*.json", "serviceaccountkey*.json"),
    *("*[._-]credentials.json", "credentials", ".credentials", ".secrets"),
    *("*[._-]credentials.csv", "credentials.csv", "token.json", "token.pickle"),
    *("*.tfvars", "*.tfvars.json", "env.local", "env.*.local"),
    *(f"env.{stage}" for stage in ("dev", "development", "test", "staging", "prod", "production")),
    *(
        f"{stem}.{suffix}"
        for stem in ("credentials", "secrets", ".secrets")
        for suffix in ("json", "toml", "yaml", "yml", "ini")
    ),
)
_NAME = re.compile("|".join(map(fnmatch.translate, _NAMES)))
_ENDINGS = tuple(f"/{place}/" for place in PLACES)
_TEMPLATE = re.compile(r"(^|[._-])(example|sample|template|tmpl|tpl|dist|schema)([._-]|$)")
# What editors, browsers and file managers add to the name of a copy.
_COPY = re.compile(
    r"^copy of |(~|\.(bak|backup|old|orig|save|\d+))$"
    r"|(-checkpoint|( -)?[ _-]copy\d*| \d+| ?\((\d+|[^()]*copy[^()]*)\))++(?=\.|$)"
)

_KEY_BYTES = 65_536  # No file of keys is larger, so most files of data need not be opened.
_KEY_FILES = (".pem", ".key")
_NEVER_KEYS = (".jpg", ".jpeg", ".png", ".gif", ".webp", ".pdf", ".pyc", ".npy", ".wav", ".mp3")
_HEADER = rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_BREAK = rb"(?:\s|\\[rn])"  # also as JSON spells it
# The header alone is no key: code looks for it, and manuals show it.
_KEY = re.compile(_HEADER + _BREAK + rb"++(?:[\w-]+: |[A-Za-z0-9+/=]{8,}+(?:-|" + _BREAK + rb"))")
_KEY_START = re.compile(rb"\s*(?:" + _HEADER + rb"|PuTTY-User-Key-File-)")
_AGE_KEY = re.compile(rb"AGE-SECRET-KEY-1[A-Z0-9]{58}")
_GOOGLE_KEY = re.compile(rb'"type":\s*"(?:service_account|authorized_user)"')

# Large, and written by installers, whose sample keys are public. Only names count in them.
_INSTALLED = {"site-packages", "node_modules", ".git"}
_CLOCK_SECONDS = 2  # the coarsest step of a file system's clock
_TRUSTED_SECONDS = 60


def held_in(path: Path, root: Path) -> bool:
    """Say if a path under ``root`` is a file or a folder of credentials, or leads to one."""
    real = Path(os.path.realpath(path))
    for one in {Path(os.path.normpath(path)), real}:
        inside = f"/{one.relative_to(root).as_posix()}/" if one.is_relative_to(root) else ""
        if any(ending in inside.casefold() for ending in _ENDINGS):
            return True
        if _is_named(one.name) and os.path.isfile(one):
            return True
    return _has_key(str(real)) or _is_behind_env(real, root)


def refusal(name: object) -> str:
    return (
        f"{name} holds credentials, so agents cannot see it. If the task needs it, the user can "
        "copy it to another name, without its secrets."
    )


def under(root: Path, skipped: Collection[Path] = ()) -> set[Path]:
    """Return the real paths of the credentials at any depth of a folder. This blocks."""
    return _tree(root).find({str(path) for path in skipped})


def directly_in(folder: Path) -> set[Path]:
    """Return the real paths of the credentials at the top of a folder. This blocks."""
    with suppress(OSError):
        return _tree(folder).top()
    return set()


def outermost(paths: Collection[Path]) -> list[Path]:
    """Return what a sandbox must hide, or raise ``ToolError`` if that is too much."""
    kept = sorted(path for path in paths if not any(step in paths for step in path.parents))
    if len(kept) > MOST:
        raise ToolError(
            f"The sandbox can hide {MOST:,} files of credentials, and there are {len(kept):,}, "
            f"such as {kept[MOST // 2]}. Move them, or choose a workspace without them."
        )
    return kept


def _is_named(name: str) -> bool:
    name = _COPY.sub("", name.casefold())
    return bool(_NAME.match(name)) and not _TEMPLATE.search(name)


def _has_key(path: str) -> bool:
    try:
        found, name = os.stat(path), path.casefold()
        likely = name.endswith(_KEY_FILES)
        possible = found.st_size <= _KEY_BYTES and not name.endswith(_NEVER_KEYS)
        if not (stat.S_ISREG(found.st_mode) and found.st_size and (likely or possible)):
            return False
        with open(path, "rb", buffering=0) as file:
            head = file.read(_KEY_BYTES)
    except (OSError, ValueError):
        return False
    if likely:  # unless it is a certificate, a public key or a Keynote file
        public = b"-----BEGIN " in head or head.startswith((b"ssh-", b"PK\x03\x04"))
        return b"PRIVATE KEY" in head or not public
    of_google = _GOOGLE_KEY.search(head) and re.search(rb'"(private_key|refresh_token)"', head)
    is_json = head.lstrip().startswith(b"{")
    return bool(
        _KEY_START.match(head)
        or _KEY.search(head)
        or _AGE_KEY.search(head)
        or (is_json and of_google)
    )


def _is_behind_env(path: Path, root: Path) -> bool:
    """Say if the ``.env`` of a folder above is a link to this file."""
    names = path.relative_to(root).parts if path.is_relative_to(root) else ()
    for depth in range(len(names)):
        with suppress(OSError, ValueError):
            if os.path.samefile(os.path.join(root, *names[:depth], ".env"), path):
                return os.path.isfile(path) and not _TEMPLATE.search(path.name.casefold())
    return False


def _real(paths: Collection[str]) -> set[Path]:
    return {Path(os.path.realpath(path)) for path in paths if os.path.exists(path)}


@dataclass(frozen=True)
class _Listing:
    """One folder, as it was read."""

    inode: int
    changed: float
    read_at: float
    folders: list[str]
    found: set[str]


class _Tree:
    """A folder's tree, kept so that another look costs one ``stat`` for each unchanged folder.

    A file that is overwritten does not change its folder, so a listing also expires.
    """

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._listings: dict[str, _Listing] = {}
        self._lock = threading.Lock()  # Rows that start together wait for one reading.

    def find(self, skipped: Collection[str]) -> set[Path]:
        found, folders, waiting = set[str](), [], [self._root]
        with self._lock:
            while waiting:
                try:
                    listing = self._listing(folder := waiting.pop())
                except PermissionError:  # A command could still open a name in it.
                    found |= {folder} - {self._root}
                except OSError:
                    continue
                else:
                    folders.append(folder)
                    found |= listing.found
                    waiting += (inner for inner in listing.folders if inner not in skipped)
            self._listings = {folder: self._listings[folder] for folder in folders}
        paths = _real(found)
        return paths | set(self._hard_links(paths, folders))

    def top(self) -> set[Path]:
        with self._lock:
            return _real(self._listing(self._root).found)

    def _listing(self, folder: str) -> _Listing:
        now, state, old = time.time(), os.stat(folder), self._listings.get(folder)
        changed = _changed(state)
        if old and old.inode != state.st_ino:
            old = None
        settled = old and old.changed == changed < old.read_at - _CLOCK_SECONDS
        if old and settled and now - old.read_at < _TRUSTED_SECONDS:
            return old
        new = _Listing(state.st_ino, changed, now, [], set())
        opened = not self._is_installed(folder)
        with os.scandir(folder) as entries:
            for entry in entries:
                if f"{entry.path.replace(os.sep, '/')}/".casefold().endswith(_ENDINGS):
                    new.found.add(entry.path)
                elif entry.is_dir(follow_symlinks=False):
                    new.folders.append(entry.path)
                elif self._holds(entry, old, opened):
                    new.found.add(entry.path)
        self._listings[folder] = new
        return new

    def _holds(self, entry: os.DirEntry[str], old: _Listing | None, opened: bool) -> bool:
        try:
            if _is_named(entry.name):
                return entry.is_file()
            if not opened or entry.is_symlink():
                return False
            if old and _changed(entry.stat()) < old.read_at - _CLOCK_SECONDS:
                return entry.path in old.found
        except OSError:
            return False
        return _has_key(entry.path)

    def _is_installed(self, path: str) -> bool:
        return not _INSTALLED.isdisjoint(path.removeprefix(self._root).split(os.sep))

    def _hard_links(self, paths: Collection[Path], folders: list[str]) -> Iterator[Path]:
        inodes = set()
        for path in paths:
            with suppress(OSError):
                if path.is_file() and (state := path.stat()).st_nlink > 1:
                    inodes |= set() if self._is_installed(str(path)) else {state.st_ino}
        for folder in folders if inodes else ():
            with suppress(OSError), os.scandir(folder) as entries:
                yield from (Path(e.path) for e in entries if e.inode() in inodes and e.is_file())


def _changed(state: os.stat_result) -> float:
    """A copy may keep its original's time of modification, but not this."""
    return state.st_mtime if os.name == "nt" else state.st_ctime


_tree = functools.lru_cache(64)(_Tree)
