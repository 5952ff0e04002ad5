"""Takes what looks like a secret out of a program's output, before that is logged or stored."""

import re

_SECRETS = re.compile(
    r"""
    [A-Za-z0-9+/=]{100,}                    # A key, or a part of a runner's configuration, in Base64.
    | \b(?:gh[a-z]|github_pat)_[\w.-]{20,}  # A GitHub token.
    | fk[jn]_[\w-]{20,}                     # A join token or a node token.
    | (?<=[?&]sig=)[^\s&]+                  # The signature in an address of Azure Storage.
    | (?<=://)[^\s/]+(?=@)                  # The user and password in an address, such as a proxy's.
    """,
    re.VERBOSE,
)


def without_secrets(text: str) -> str:
    return _SECRETS.sub("***", text)
