"""Sphinx builds the site from the same Markdown that the repository shows. `make docs` runs it."""

import argparse
import importlib
import re

from tfrl.cli.main import COMMANDS
from tfrl.cli.parsing import Parser

project = html_title = "tfrl"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
autodoc_mock_imports = ["tf_agents", "tf_keras"]
napoleon_use_ivar = True
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "saved_models/README.md"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 3
suppress_warnings = ["misc.highlighting_failure"]  # Pygments does not know CSV
html_theme = "furo"
html_show_copyright = False


def add_navigation(app, page, source):
    """The sidebar follows the tables under the README's heading Manual."""
    if page == root_doc:
        for section in source[0].partition("## Manual")[2].split("\n### ")[1:]:
            links = re.findall(r"^\| \[(.+?)\]\((.+?)\)", section, re.MULTILINE)
            entries = "".join(f"{title} <{path}>\n" for title, path in links)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {section.splitlines()[0]}\n{entries}```\n"


def add_commands(app, page, source):
    parts = []
    for name, purpose in COMMANDS.items() if "<!-- commands -->" in source[0] else ():
        parser = Parser(prog=f"tfrl {name}", description=purpose)
        importlib.import_module(f"tfrl.cli.{name.replace('-', '_')}").add_arguments(parser)
        parts.append(f"### `{name}`\n\n```text\n{argparse.ArgumentParser.format_help(parser)}```\n")
    source[0] = source[0].replace("<!-- commands -->", "\n".join(parts))


def setup(app):
    app.connect("source-read", add_commands)
    app.connect("source-read", add_navigation)
