"""The copy of a command's folder under `--storage`, from which it can be resumed or used when that folder is gone."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from pyarrow.fs import FileSelector, LocalFileSystem

from inl_scale.apps.commands.board import Board
from inl_scale.apps.commands.run_folder import CHECKPOINT_NAME, CONFIG_FILE, RESULT_FILE, RunFolder
from inl_scale.config.run import format_of_run
from inl_scale.utils.console import notice
from inl_scale.utils.errors import InputError, TrainingError
from inl_scale.utils.files import write_whole
from inl_scale.utils.outputs import LIST_FILE, listed_files
from inl_scale.utils.uris import check_answers, download, fetch_from, file_system, is_uri, reaching

ID_FILE = ".inl-scale-id"  # tells a run from another of the same name
SECONDS_BETWEEN_COPIES = 1.0
LAST_RETRIES = 4  # Arrow gives up on an error that S3 sends as an upload completes. A copy skips what is done
KEPT_CHECKPOINTS = 2  # an interrupted upload can leave the newest one damaged


def _own_files(folder: Path) -> list[Path]:
    """Return the files that we wrote under a folder, and none of the user's. A result comes after what it describes."""
    files = []
    for own in (each.parent for each in folder.rglob(LIST_FILE)):
        files += [own / LIST_FILE, *(own / name for name in sorted(listed_files(own)))]
        files += [*RunFolder(own).checkpoints()[-KEPT_CHECKPOINTS:], *Board(own / "tensorboard").files()]
    return sorted(filter(Path.is_file, files), key=lambda file: file.name == RESULT_FILE)


class Mirror:
    def __init__(self, storage: str, folder: Path) -> None:
        check_answers(storage)
        self.folder = folder
        self.name = folder.resolve().name
        self.storage = storage
        self.system, root = file_system(storage)
        self.root = f"{root}/{self.name}"
        self.location = storage if is_uri(storage) else root
        self.copied: dict[str, tuple[int, int] | None] = {}  # the size and time of each stored file's original
        if isinstance(self.system, LocalFileSystem) and Path(self.root).resolve() == folder.resolve():
            raise InputError(f"--storage {storage} is the folder that holds --out: choose another, or drop it")

    def _stored_files(self) -> list[str]:
        """An empty object is what an interrupted upload leaves."""
        with reaching(f"--storage {self.storage}"):
            found = self.system.get_file_info(FileSelector(self.root, allow_not_found=True, recursive=True))
        names = [PurePosixPath(each.path).relative_to(self.root) for each in found if each.is_file and each.size]
        return [str(name) for name in names if ".." not in name.parts and name.suffix != ".partial"]

    def _read(self, name: str) -> bytes:
        return b"".join(fetch_from(self.location)(f"{self.name}/{name}"))

    def bring_back(self, resume: bool) -> None:
        """Refuse another run's place. With `resume`, fetch the files that the local folder lacks."""
        stored = self._stored_files()
        is_a_run = {ID_FILE, LIST_FILE} & {*stored} or (
            CONFIG_FILE in stored and format_of_run(self._read(CONFIG_FILE))
        )
        if stored and not is_a_run:
            raise InputError(f"{self.storage} has a {self.name} that is not a run: choose another --storage")
        own_id = (self.folder / ID_FILE).read_bytes() if (self.folder / ID_FILE).exists() else None
        stored_id = self._read(ID_FILE) if ID_FILE in stored else None
        is_its_own = stored_id is not None and own_id == stored_id
        if stored_id and not is_its_own and _own_files(self.folder):
            raise InputError(f"{self.storage} already holds another run named {self.name}: choose another --storage")
        if set(stored) - {ID_FILE} and not is_its_own and not resume:
            raise InputError(
                f"{self.storage} already holds a run named {self.name}: pass --resume, or choose another --out"
            )
        self.copied = dict.fromkeys(stored)
        for name in sorted(stored, key=lambda name: (name != ID_FILE, name.endswith(RESULT_FILE))) if resume else ():
            if not (self.folder / name).exists():
                download(self.location, f"{self.name}/{name}", self.folder / name)

    def _upload(self, name: str, content: bytes) -> None:
        if isinstance(self.system, LocalFileSystem):
            write_whole(Path(self.root, name), content)
        else:
            with self.system.open_output_stream(f"{self.root}/{name}", compression=None) as stream:
                stream.write(content)

    def copy(self) -> None:
        """Upload what has changed, and then delete the checkpoints and TensorBoard files that newer ones replace."""
        files = _own_files(self.folder)
        if files and not (self.folder / ID_FILE).exists():
            write_whole(self.folder / ID_FILE, secrets.token_hex(16))
        present = {file.relative_to(self.folder).as_posix(): file for file in [self.folder / ID_FILE, *files] if files}
        for name, file in present.items():
            version = file.stat().st_size, file.stat().st_mtime_ns
            if self.copied.get(name) != version:
                self._upload(name, file.read_bytes())
                self.copied[name] = version
        folders = {PurePosixPath(name).parent for name in present}
        for old in map(PurePosixPath, self.copied.keys() - present.keys()):
            is_ours = CHECKPOINT_NAME.fullmatch(old.name) or self.copied[str(old)] or old.name[20:].isdigit()
            if is_ours and old.parent in folders:
                self.system.delete_file(f"{self.root}/{old}")
                del self.copied[str(old)]

    def copy_until(self, stop: threading.Event) -> None:
        """A failed copy only warns, since the local folder is whole and the next copy makes up for it."""
        has_warned = False
        while not stop.wait(SECONDS_BETWEEN_COPIES):
            try:
                with suppress(FileNotFoundError):  # an old checkpoint has just been deleted
                    self.copy()
                has_warned = False
            except OSError as error:
                if not has_warned:
                    notice(f"Could not copy the run to {self.storage} ({error}). It goes on, and will try again.")
                has_warned = True


@contextmanager
def mirrored(folder: Path, storage: str | None, resume: bool) -> Iterator[None]:
    """Meanwhile a thread keeps the copy current, so that training never waits for the storage."""
    if storage is None:
        yield
        return
    mirror = Mirror(storage, folder)
    mirror.bring_back(resume)
    stop = threading.Event()
    thread = threading.Thread(target=mirror.copy_until, args=[stop], daemon=True)
    thread.start()
    try:
        yield
    except BaseException:
        stop.set()
        thread.join()
        with suppress(OSError):  # the first error is the one to report
            mirror.copy()
        raise
    stop.set()
    thread.join()
    for _ in range(LAST_RETRIES):
        with suppress(OSError):
            mirror.copy()
            return
    try:
        mirror.copy()
    except OSError as error:
        raise TrainingError(
            f"{folder} is complete, but it could not be copied to --storage {storage} ({error}): "
            "run the command again with --resume"
        ) from None
