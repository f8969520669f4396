"""Stages and runs one job in a Determined shell. Needs Python 3.7 and its standard library.

The launcher sends this text on stdin. After "hello" it sends the job as a line of JSON, then a
byte now and then; the end of stdin, or silence, stops the job. Reports go to stdout, one to a
line. All that the job's commands print goes to stderr.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import select
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

MARK = "det-shell:"
BLOCK = 1 << 20
TICK_S = 0.05
MOST_MEMBERS = 1_000_000
PR_SET_CHILD_SUBREAPER = 36


class Fault(Exception):
    """Ends the job, with a report for the launcher."""

    def __init__(self, fault: str, **fields: str) -> None:
        super().__init__(fault)
        self.fields = {"fault": fault, **{key: text[:2000] for key, text in fields.items()}}


def report(kind: str, **fields: object) -> None:
    # Names that are not UTF-8 hold lone surrogates, which JSON readers refuse.
    line = json.dumps({"kind": kind, **fields}, ensure_ascii=False)
    with contextlib.suppress(OSError):
        os.write(1, f"{MARK}{line}\n".encode(errors="replace"))


class StopMonitor:
    """Stops the job when the launcher goes, the budget ends or a signal comes."""

    def __init__(self, budget_s: float, silence_timeout_s: float) -> None:
        self.heard = time.monotonic()
        self.deadline = self.heard + budget_s
        self.silence_timeout_s = silence_timeout_s
        self.signalled = False
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.note_signal)

    def note_signal(self, _number: int, _frame: object) -> None:
        self.signalled = True

    def check(self, wait_s: float = 0) -> None:
        if select.select([0], [], [], wait_s)[0]:
            if not os.read(0, BLOCK):
                raise Fault("stopped")
            self.heard = time.monotonic()
        if time.monotonic() >= self.deadline:
            raise Fault("budget_spent")
        if self.signalled or time.monotonic() - self.heard >= self.silence_timeout_s:
            raise Fault("stopped")

    def blocks(self, source: IO[bytes]) -> Iterator[bytes]:
        for block in iter(lambda: source.read(BLOCK), b""):
            self.check()
            yield block


def read_pinned(pinned: dict[str, str], monitor: StopMonitor) -> Iterator[bytes]:
    """Yields a file's bytes, and fails at their end unless they are the pinned ones."""
    path, digest = pinned["path"], hashlib.sha256()
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise Fault("input_unreadable", path=path, cause="it is not a regular file")
        with open(path, "rb") as source:
            for block in monitor.blocks(source):
                digest.update(block)
                yield block
    except OSError as error:
        raise Fault("input_unreadable", path=path, cause=str(error.strerror)) from error
    if digest.hexdigest() != pinned["sha256"]:
        raise Fault("digest_mismatch", path=path, actual=digest.hexdigest())


def check_pinned(pinned: dict[str, str], monitor: StopMonitor) -> None:
    for _ in read_pinned(pinned, monitor):
        pass


@contextlib.contextmanager
def open_archive(path: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(path) as archive:
            yield archive
            # tarfile takes a damaged header for the end, which is a block of zeros.
            if archive.fileobj is not None:
                archive.fileobj.seek(archive.offset)
                if any(archive.fileobj.read(tarfile.BLOCKSIZE)):
                    raise tarfile.ReadError
    except (tarfile.TarError, EOFError) as error:
        cause = "it is not a whole tar file, plain or compressed with gzip, bzip2 or xz"
        raise Fault("archive_refused", cause=cause) from error


def members(archive: tarfile.TarFile, job: dict[str, Any]) -> Iterator[tarfile.TarInfo]:
    """Yields each member once it is known to be safe to unpack."""
    links = {PurePosixPath(name).parts for name in job["links"]}
    above_links = {link[:depth] for link in links for depth in range(len(link))}
    is_folder: dict[tuple[str, ...], bool] = dict.fromkeys({(), *above_links}, True)
    size = 0
    for count, member in enumerate(archive, start=1):
        path = PurePosixPath(member.name)
        lineage = [path.parts[:depth] for depth in range(len(path.parts) + 1)]
        kinds = [True] * len(path.parts) + [member.isdir()]
        size += member.size if member.isfile() else 0
        if path.is_absolute() or ".." in path.parts:
            cause = "leads out of the staging folder"
        elif not (member.isfile() or member.isdir()) or member.size < 0:
            cause = "is not a plain file or folder; pack with `tar -h --hard-dereference`"
        elif links.intersection(lineage):
            cause = "is in the place of a [[link]]; leave it out"
        elif any(is_folder.setdefault(*pair) != pair[1] for pair in zip(lineage, kinds)):
            cause = "needs one path to be both a file and a folder"
        elif size > job["max_bytes"]:
            cause = f"takes it past `archive.max_bytes` ({job['max_bytes']})"
        elif max(count, len(is_folder)) > MOST_MEMBERS:
            cause = f"takes it past {MOST_MEMBERS} files and folders"
        else:
            yield member
            continue
        raise Fault("archive_refused", cause=f"{member.name[:200]!r} {cause}")


def unpack(job: dict[str, Any], monitor: StopMonitor) -> None:
    # The private copy cannot change between its check and its use.
    copy = Path(job["staging"], "archive")
    with copy.open("xb") as target:
        target.writelines(read_pinned(job["archive"], monitor))
    with open_archive(copy) as archive:
        for member in members(archive, job):
            monitor.check()
            path = Path(job["stage"], member.name)
            source = archive.extractfile(member)
            (path if source is None else path.parent).mkdir(parents=True, exist_ok=True)
            if source is not None:
                with source, path.open("wb") as target:
                    target.writelines(monitor.blocks(source))
                path.chmod(0o755 if member.mode & 0o100 else 0o644)
                # Python ignores a .pyc file unless its source has the recorded time.
                os.utime(path, (member.mtime, member.mtime))
    copy.unlink()


def link(job: dict[str, Any]) -> None:
    for name, target in job["links"].items():
        if not os.path.exists(target):
            raise Fault("input_unreadable", path=target, cause="it does not exist")
        path = Path(job["stage"], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target)


def adopt_orphans() -> None:
    """Keeps daemons among our descendants. Without ctypes they end only with the shell."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def live_descendants(session: int) -> list[int]:
    """Our descendants, parents first, and then what is left of a command's session."""
    children: dict[int, list[int]] = {}
    unvisited, found, dead = [os.getpid()], [], {os.getpid()}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        with contextlib.suppress(OSError, IndexError):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            children.setdefault(int(fields[1]), []).append(pid)
            if int(fields[3]) == session:
                unvisited.insert(0, pid)
            # A zombie that has other threads is a live process whose first thread has ended.
            if fields[0] == b"Z" and fields[17] == b"1":
                dead.add(pid)
    while unvisited:
        pid = unvisited.pop()
        found.append(pid)
        unvisited += children.pop(pid, [])
    return [pid for pid in dict.fromkeys(found) if pid not in dead]


def end_descendants(session: int, grace_s: float) -> None:
    warned: set[int] = set()
    start = time.monotonic()
    # A process that is stuck in a driver survives even SIGKILL, so the wait has an end.
    while time.monotonic() - start < grace_s + 5:
        alive = live_descendants(session)
        if not alive:
            return
        late = time.monotonic() - start >= grace_s
        # A script whose child died first would exit without running its own handler.
        for pid in alive:
            if late or pid not in warned:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL if late else signal.SIGTERM)
        warned.update(alive)
        time.sleep(TICK_S)


def has_exited(pid: int) -> bool:
    """Reaps adopted orphans, but not `pid`, whose number must keep naming its session."""
    while True:
        exited = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if exited is None or exited.si_pid == pid:
            return exited is not None
        os.waitpid(exited.si_pid, 0)


def run(name: str, job: dict[str, Any], monitor: StopMonitor) -> int:
    """Runs one of the job's commands, and ends all that it started."""
    step = job[name]
    deadline = time.monotonic() + (step["timeout_s"] or float("inf"))
    monitor.check()
    try:
        child = subprocess.Popen(
            [step["program"], *step["args"]],
            cwd=job["root"],
            env={**os.environ, "PWD": job["root"], **step["env"]},
            stdin=subprocess.DEVNULL,
            stdout=2,
            start_new_session=True,
        )
    except OSError as error:
        raise Fault(name, cause=str(error)) from error
    try:
        while not has_exited(child.pid):
            if time.monotonic() >= deadline:
                raise Fault(name, cause="it ran longer than `timeout_s`")
            monitor.check(TICK_S)
    finally:
        end_descendants(child.pid, job["stop_grace_s"])
    code = child.wait()
    return code if code >= 0 else 128 - code


def require(name: str, job: dict[str, Any], monitor: StopMonitor) -> None:
    if job[name] is not None:
        report("step", step=name)
        code = run(name, job, monitor)
        if code != 0:
            raise Fault(name, cause=f"it exited with code {code}")


def remove(folder: str) -> None:
    # A command may have left read-only folders.
    with contextlib.suppress(OSError):
        os.chmod(folder, 0o700)
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def work(job: dict[str, Any], monitor: StopMonitor) -> int:
    for pinned in [job["plan"], *job["pins"]]:
        check_pinned(pinned, monitor)
    os.mkdir(job["staging"], 0o700)
    try:
        os.mkdir(job["stage"])
        if job["archive"] is not None:
            unpack(job, monitor)
        link(job)
        require("verify", job, monitor)
        check_pinned(job["plan"], monitor)
        report("staged", hostname=socket.gethostname())
        require("preflight", job, monitor)
        check_pinned(job["plan"], monitor)
        resumed = job["resume_file"] is not None and os.path.exists(job["resume_file"])
        if resumed:
            job["payload"]["args"].append(job["resume_argument"])
        report("payload", resumed=resumed)
        return run("payload", job, monitor)
    finally:
        remove(job["staging"])


def serve() -> int:
    report("hello")
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        raise Fault("stopped")
    order = json.loads(line)
    adopt_orphans()
    return work(order["job"], StopMonitor(order["budget_s"], order["job"]["silence_timeout_s"]))


def inspect() -> int:
    """Checks the archive on the launcher's host, by the rules that the node will apply."""
    job = json.loads(sys.stdin.buffer.readline())
    with open_archive(Path(job["archive"]["path"])) as archive:
        for _ in members(archive, job):
            pass
    return 0


def main() -> None:
    try:
        report("exited", code=inspect() if sys.argv[1:] == ["inspect"] else serve())
    except Fault as fault:
        report("failed", **fault.fields)
    except Exception as error:  # noqa: BLE001 - the launcher must hear of every failure
        report("failed", **Fault("payload", cause=f"{type(error).__name__}: {error}").fields)


if __name__ == "__main__":
    main()
