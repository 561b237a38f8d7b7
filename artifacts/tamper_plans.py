"""Edits to saved plans, made as someone would who knows the format: the manifest is redone."""

import hashlib
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ed25519

Members = dict[str, bytes]
Edit = Callable[[Members], None]


def write_keys(stem: Path) -> None:
    """A new pair, as STEM.key and STEM.pub."""
    key, pem = ed25519.Ed25519PrivateKey.generate(), forms.Encoding.PEM
    private = key.private_bytes(pem, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    public = key.public_key().public_bytes(pem, forms.PublicFormat.SubjectPublicKeyInfo)
    stem.with_suffix(".key").write_bytes(private)
    stem.with_suffix(".pub").write_bytes(public)


def members_of(plan: Path) -> Members:
    with zipfile.ZipFile(plan) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def reseal(plan: Path, copy: Path, *edits: Edit) -> Path:
    """Write the edited plan, with each digest computed again and with its old signature."""
    members = members_of(plan)
    manifest = json.loads(members.pop("manifest.json"))
    for edit in edits:
        before = dict(members)
        edit(members)
        if members == before:
            raise ValueError("an edit changed nothing")
    manifest["members"] = {name: hashlib.sha256(data).hexdigest() for name, data in members.items()}
    with zipfile.ZipFile(plan) as archive:
        signature = archive.comment
    with zipfile.ZipFile(copy, "w") as archive:
        archive.comment = signature
        for name, data in {"manifest.json": json.dumps(manifest).encode(), **members}.items():
            archive.writestr(name, data)
    return copy


def replacing(member: str, old: bytes, new: bytes) -> Edit:
    return lambda members: members.update({member: members[member].replace(old, new, 1)})


def of_ledger(change: Callable[[Any], object]) -> Edit:
    def edit(members: Members) -> None:
        ledger = json.loads(members["ledger.json"])
        change(ledger)
        members["ledger.json"] = json.dumps(ledger, indent=1).encode()

    return edit


def _of_kind(ledger: Any, kind: str) -> Any:
    return next(entry for entry in ledger["entries"] if entry["kind"] == kind)


def drop_entry(kind: str) -> Edit:
    return of_ledger(lambda ledger: ledger["entries"].remove(_of_kind(ledger, kind)))


def change_entry(kind: str, **fields: object) -> Edit:
    return of_ledger(lambda ledger: _of_kind(ledger, kind).update(fields))


def exchange(first: str, second: str, *fields: str) -> Edit:
    """Of an entry of each kind: these fields, or else the whole entries."""

    def change(ledger: Any) -> None:
        one, other = _of_kind(ledger, first), _of_kind(ledger, second)
        for name in fields or [*one]:
            one[name], other[name] = other[name], one[name]

    return of_ledger(change)


def entry_from(other: Path, kind: str) -> Edit:
    foreign = _of_kind(json.loads(members_of(other)["ledger.json"]), kind)
    return of_ledger(lambda ledger: _of_kind(ledger, kind).update(foreign))


def ledger_from(other: Path, *, renamed: bool) -> Edit:
    """If `renamed`, it bears the digest of the program that it is put beside."""
    foreign = json.loads(members_of(other)["ledger.json"])
    return of_ledger(
        lambda ledger: ledger.update(foreign, program=(ledger if renamed else foreign)["program"])
    )


as_another_release = replacing("plan.json", b'"writer": "', b'"writer": "0')
