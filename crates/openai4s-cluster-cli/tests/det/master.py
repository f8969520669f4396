"""A stand-in for a Determined master with one shell, on loopback: master.py FOLDER.

It prints its port, and serves until its input closes. Files in FOLDER steer it:

    state        the shell's state              after-kill   the state that a kill leads to
    unready      the shell is not ready yet     fail-CALL    `list`, `kill` or `tunnel` gets a 500
    key          the shell's key, and key.pub   tls.pem      serve HTTPS with this certificate
    sshd_config  for the sshd of each tunnel    calls        gets the name of each call

A kill ends no process, so whatever is gone afterwards was ended by the launcher.
"""

import base64
import contextlib
import hashlib
import itertools
import json
import socket
import ssl
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER = Path(sys.argv[1])
SHELL = "11111111-2222-4333-8444-555555555555"
TIME = "2026-01-01T00:00:00Z"
USER = {"id": 2, "username": "alice", "active": True, "admin": False}
WORKSPACE = {
    **dict.fromkeys(["archived", "immutable", "pinned"], False),
    **dict.fromkeys(["numExperiments", "numProjects", "userId"], 0),
    **dict.fromkeys(["name", "username", "errorMessage"], "lab"),
    "id": 123,
    "state": "WORKSPACE_STATE_UNSPECIFIED",
}
WEBSOCKET_SALT = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
BINARY, CLOSE, LAST_FRAME = 0x2, 0x8, 0x80


def read(name: str) -> str:
    return (FOLDER / name).read_text()


def shell() -> dict[str, object]:
    return {
        "id": SHELL,
        "description": "Shell",
        "state": "STATE_" + read("state"),
        "startTime": TIME,
        "privateKey": read("key"),
        "publicKey": read("key.pub"),
        "username": USER["username"],
        "resourcePool": "compute",
        "agentUserGroup": {"user": FOLDER.owner()},
        "jobId": "job",
        "workspaceId": WORKSPACE["id"],
    }


def task() -> dict[str, object]:
    state = read("state")
    allocation = {
        "allocationId": SHELL + ".1",
        "taskId": SHELL,
        "slots": 1,
        "state": "STATE_" + state,
        "isReady": state == "RUNNING" and not (FOLDER / "unready").exists(),
    }
    return {
        "taskId": SHELL,
        "taskType": "TASK_TYPE_SHELL",
        "startTime": TIME,
        "endTime": TIME if state == "TERMINATED" else None,
        "allocations": [allocation],
    }


class Master(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def reply(self, status: int, body: object) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0].removeprefix("/api/v1")
        call = {
            "/shells": "list" if self.command == "GET" else "start",
            f"/shells/{SHELL}/kill": "kill",
            f"/tasks/{SHELL}": "ready",
            f"/proxy/{SHELL}/": "tunnel",
        }.get(path, "other")
        with (FOLDER / "calls").open("a") as calls:
            print(call, file=calls)
        bodies: dict[str, object] = {
            "/info": {"version": "0.38.1", "cluster_id": "c", "master_id": "m"},
            "/auth/login": {"token": "token", "user": USER},
            "/me": {"user": USER},
            "/users/me": {"user": USER},
            "/workspaces": {"pagination": {}, "workspaces": [WORKSPACE]},
            "/shells": {"pagination": {}, "shells": [shell()]},
            f"/shells/{SHELL}": {"shell": shell(), "config": {}},
            f"/tasks/{SHELL}": {"task": task()},
        }
        if (FOLDER / f"fail-{call}").exists():
            # det repeats an error's text, so this shows whether a launcher repeats det.
            self.reply(
                500, {"error": {"code": 500, "error": "" if call == "tunnel" else read("key")}}
            )
        elif call == "tunnel":
            self.tunnel()
        elif call == "kill":
            (FOLDER / "killed").write_text(read("after-kill"))
            (FOLDER / "killed").replace(FOLDER / "state")
            self.reply(200, {"shell": shell()})
        else:
            self.reply(200 if path in bodies else 404, bodies.get(path, {}))

    do_POST = do_GET

    def tunnel(self) -> None:
        """Joins a WebSocket to an sshd of its own."""
        self.close_connection = True
        proof = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_SALT).encode())
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(proof.digest()).decode())
        self.end_headers()
        ours, theirs = socket.socketpair()
        with theirs:
            command = ["/usr/sbin/sshd", "-i", "-e", "-f", str(FOLDER / "sshd_config")]
            sshd = subprocess.Popen(command, stdin=theirs.fileno(), stdout=theirs.fileno())
        sender = threading.Thread(target=self.send_frames, args=[ours], daemon=True)
        sender.start()
        with ours:
            with contextlib.suppress(OSError, struct.error):
                while (data := self.read_frame()) is not None:
                    ours.sendall(data)
            with contextlib.suppress(OSError):
                ours.shutdown(socket.SHUT_RDWR)
            sender.join()
        sshd.wait()

    def read_frame(self) -> bytes | None:
        kind, length = struct.unpack("BB", self.rfile.read(2))
        length &= 0x7F
        if length > 125:
            length = int.from_bytes(self.rfile.read(2 if length == 126 else 8), "big")
        mask = itertools.cycle(self.rfile.read(4))
        data = bytes(byte ^ next(mask) for byte in self.rfile.read(length))
        return {BINARY: data, CLOSE: None}.get(kind & 0xF, b"")

    def send_frames(self, sshd: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := sshd.recv(1 << 15):
                short = len(data) < 126
                length = bytes([len(data)]) if short else struct.pack(">BH", 126, len(data))
                self.wfile.write(bytes([LAST_FRAME | BINARY]) + length + data)
        with contextlib.suppress(OSError):
            self.wfile.write(bytes([LAST_FRAME | CLOSE, 0]))


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Master)
    if (FOLDER / "tls.pem").exists():
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(FOLDER / "tls.pem", FOLDER / "tls.key")
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
