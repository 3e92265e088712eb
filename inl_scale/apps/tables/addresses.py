"""Addresses of databases, in any of libpq's spellings. They may hold a password, so no message quotes one."""

from __future__ import annotations

import re

from inl_scale.utils.errors import InputError

_ADDRESS = (
    r"(?i)(^|:)postgres(ql)?(\+\w+)?:"  # a URI, perhaps as JDBC or SQLAlchemy writes it
    r"|(^|[\s?&;])(ssl)?password\s*="
    r"|^\s*(host|hostaddr|dbname|service)\s*=[^/]*(\s|$)"
    r"|^[^/\s]{2,}:\S*@"  # a URI that lacks its scheme
)
_PLAIN_URI = r"postgres(?:ql)?://(?:[^@/?]*@)?((?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d+)?(?:/[\w.-]+)?)(?:\?[^@]*)?"


def is_database_address(text: object) -> bool:
    return re.search(_ADDRESS, re.sub(r"^(s3|gs|gcs|hdfs|abfss?|file):.*", "", str(text))) is not None


def server_name(address: str) -> str:
    """Its host and database, if it is so plain a URI that those cannot be part of a password."""
    plain = re.fullmatch(_PLAIN_URI, address)
    return f"postgresql://{plain[1]}" if plain else "the database"


def refuse_database_address(given: object) -> None:
    """For what should be a file."""
    if is_database_address(given):
        raise InputError("a database's address belongs under file: in a YAML file of linked tables: give that file")
