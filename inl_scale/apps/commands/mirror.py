"""The copy of a run under `--storage`, from which it can be resumed when its own folder is gone.

`pyarrow.fs.copy_files` writes a local file in place, so a killed copy would leave half a checkpoint as the last one.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyarrow.fs import FileSelector, FileType, LocalFileSystem

from inl_scale.apps.commands.run_folder import CHECKPOINT_NAME, CHECKPOINTS, CONFIG_FILE, RUN_FILES, RunFolder
from inl_scale.config.run import format_of_run
from inl_scale.training.events import Checkpoint, Event
from inl_scale.utils.errors import InputError
from inl_scale.utils.files import write_whole
from inl_scale.utils.uris import file_system


class Mirror:
    def __init__(self, storage: str, folder: RunFolder) -> None:
        self.storage = storage
        self.folder = folder
        self.system, root = file_system(storage)
        self.root = f"{root.rstrip('/')}/{folder.path.resolve().name}"
        if isinstance(self.system, LocalFileSystem) and Path(self.root).resolve() == folder.path.resolve():
            raise InputError(f"--storage {storage} is the folder that holds --out: choose another, or drop it")

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"cannot use --storage {self.storage}: {error}: check the address, space and credentials"
            ) from None

    def _checkpoints(self) -> list[str]:
        found = self.system.get_file_info(FileSelector(f"{self.root}/{CHECKPOINTS}", allow_not_found=True))
        return sorted(
            info.path for info in found if info.type == FileType.File and CHECKPOINT_NAME.fullmatch(info.base_name)
        )

    def _check_is_ours(self) -> None:
        if isinstance(self.system, LocalFileSystem):
            RunFolder(Path(self.root)).check_is_ours("--storage")
            return
        found = self.system.get_file_info(FileSelector(self.root, allow_not_found=True))
        names = {info.base_name for info in found}
        if CONFIG_FILE in names:
            with self.system.open_input_stream(f"{self.root}/{CONFIG_FILE}") as stream:
                if format_of_run(stream.read()):
                    return
        if names & {CONFIG_FILE, *RUN_FILES}:
            raise InputError(
                f"{self.storage} has a {self.folder.path.name} that is not a run: choose another --storage"
            )

    def bring_back(self, resume: bool) -> None:
        """Fetch the last checkpoint if the run folder has none."""
        with self._reaching():
            self._check_is_ours()
            stored = self._checkpoints()
            if stored and not resume:
                raise InputError(
                    f"{self.storage} already holds a run named {self.folder.path.name}: "
                    "pass --resume, or choose another --out"
                )
            if stored and not self.folder.checkpoints():
                with self.system.open_input_stream(stored[-1]) as stream:
                    write_whole(self.folder.path / CHECKPOINTS / Path(stored[-1]).name, stream.read())

    def upload(self, file: Path) -> None:
        target = f"{self.root}/{file.relative_to(self.folder.path).as_posix()}"
        with self._reaching():
            if isinstance(self.system, LocalFileSystem):
                write_whole(Path(target), file.read_bytes())
            else:  # an object appears only once it is complete
                with self.system.open_output_stream(target, compression=None) as stream:
                    stream.write(file.read_bytes())

    def begin(self) -> None:
        self.upload(self.folder.path / CONFIG_FILE)

    def handle(self, event: Event) -> None:
        if isinstance(event, Checkpoint):
            self.upload(self.folder.checkpoints()[-1])
            with self._reaching():
                for old in self._checkpoints()[:-1]:
                    self.system.delete_file(old)

    def finish(self) -> None:
        """The user's own files in the run folder stay there."""
        for file in [*(self.folder.path / name for name in RUN_FILES), *self.folder.board.files()]:
            if file.exists():
                self.upload(file)
