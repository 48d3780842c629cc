"""Serves the runbook, and the other pages of the manual, to which it links.

The folder `docs` beside this module is a symbolic link to the project's manual, whose files a wheel
includes. So the text has one source, and always describes the version that is running.

A heading has the anchor that GitHub gives it, such as `runbook#evaldcostspike`. Every address is
relative, so that it works under a path prefix. A page runs no script and loads nothing.
"""

import posixpath
import re
from functools import cache
from html import escape
from importlib.resources import files
from string import Template

from markdown_it import MarkdownIt
from markdown_it.token import Token
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from evald.service.web.read import respond

_FOLDER = files("evald.service.web")
_MAX_NAME_LENGTH = 100  # The file system would raise an error for a very long name.
_PAGE_NAME = re.compile(r"([a-z]+/)?[A-Za-z-]+")  # An example is `guides/deploy`.
_LINK_TO_PAGE = re.compile(r"([\w./-]+)\.md(#.*)?")


def manual_routes() -> list[Route]:
    return [Route("/runbook", _runbook), Route("/docs/{name:path}", _page)]


def _runbook(_: Request) -> Response:
    """Gives the runbook, in which the anchor of an alert's entry is its name in lowercase."""
    return respond(_render("runbook", root="./"), "text/html")


def _page(request: Request) -> Response:
    """Gives a page of this manual without its pictures, as in `/docs/guides/deploy`."""
    name = request.path_params["name"]
    if not _is_page(name):
        raise HTTPException(404, f"the manual has no page {name!r}")
    return respond(_render(name, root="../" * (1 + name.count("/"))), "text/html")


def _is_page(name: str) -> bool:
    is_plain = len(name) <= _MAX_NAME_LENGTH and _PAGE_NAME.fullmatch(name)
    return bool(is_plain) and _FOLDER.joinpath(f"docs/{name}.md").is_file()


@cache
def _render(name: str, root: str) -> str:
    """Returns one page as HTML. `root` leads from its address to that of evald's own page."""
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    tokens = markdown.parse(_FOLDER.joinpath(f"docs/{name}.md").read_text("utf-8"))
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            token.attrSet("id", _anchor(tokens[index + 1].content))
        for child in token.children or ():
            _relocate(child, name, root)
    return Template(_FOLDER.joinpath("manual.html").read_text("utf-8")).substitute(
        title=escape(tokens[1].content),  # Every page starts with its title.
        root=root,
        body=markdown.renderer.render(tokens, markdown.options, {}),
    )


def _anchor(heading: str) -> str:
    """Returns the anchor of a heading.

    >>> _anchor("EvaldCostSpike"), _anchor("What is tested, and `why`")
    ('evaldcostspike', 'what-is-tested-and-why')
    """
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def _relocate(token: Token, page: str, root: str) -> None:
    """Points a link at the served page. What is not served, such as an image, becomes its text."""
    if token.type == "image":
        token.type = "text"
    elif token.type == "link_open":
        target = str(token.attrs["href"])
        link = _LINK_TO_PAGE.fullmatch(target)
        if link and _is_page(name := posixpath.normpath(f"{page}/../{link[1]}")):
            path = "runbook" if name == "runbook" else f"docs/{name}"
            token.attrSet("href", f"{root}{path}{link[2] or ''}")
        elif not target.startswith(("#", "https://")):
            del token.attrs["href"]
