"""A second implementation of the credential's bytes, on Python's own json and hmac.

Usage: signer.py SECRET_FILE < LINES. For each line it prints one:

    sign ["id", epoch, rank, "expiry's bits"]    a credential
    check CREDENTIAL                             its file name as JSON, or null if it is not ours
"""

import hashlib
import hmac
import json
import secrets
import struct
import sys
from pathlib import Path


def credential(key: bytes, fields: dict[str, object]) -> str:
    signed = json.dumps(dict(sorted(fields.items())), separators=(",", ":"))
    tag = hmac.digest(key, signed.encode("ascii"), hashlib.sha256)
    return json.dumps(fields | {"signature": tag.hex()})


def sign(key: bytes, order: str) -> str:
    allocation, epoch, rank, bits = json.loads(order)
    (expiry,) = struct.unpack(">d", bytes.fromhex(bits))
    place = {"allocation_id": allocation, "epoch": epoch, "rank": rank}
    return credential(key, place | {"expires_at": expiry, "nonce": secrets.token_urlsafe(24)})


def check(key: bytes, text: str) -> str:
    fields = json.loads(text)
    del fields["signature"]
    name = "bootstrap-{allocation_id}-{epoch}-r{rank}.json".format_map(fields)
    return json.dumps(name if credential(key, fields) == text else None)


def main() -> None:
    key = Path(sys.argv[1]).read_bytes()
    for line in sys.stdin.buffer:
        verb, argument = line.decode().rstrip("\n").split(" ", 1)
        print({"sign": sign, "check": check}[verb](key, argument))


if __name__ == "__main__":
    main()
