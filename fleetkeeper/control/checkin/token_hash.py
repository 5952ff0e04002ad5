"""What is stored in place of a token."""

import hashlib


def token_hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
