"""A hook for MkDocs. A page may link to a file of the repository, which the site does not hold."""

import posixpath
import re
from typing import Any

_LINK = re.compile(r"\[([^\]]+)\]\((\.\./[^)#]+)\)")


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Name each such file by its path in the repository."""
    folder = posixpath.join("docs", posixpath.dirname(page.file.src_uri))

    def replacement(link: re.Match[str]) -> str:
        path = posixpath.normpath(posixpath.join(folder, link[2]))
        if path.startswith("docs/"):
            return link[0]
        if link[1].strip("`") == path:
            return f"`{path}`"
        return f"{link[1]} (`{path}`)"

    return _LINK.sub(replacement, markdown)
