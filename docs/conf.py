"""Sphinx builds the site from the same Markdown that the repository shows. `make docs` runs it."""

import re

project = html_title = "tfrl"
extensions = ["myst_parser"]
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


def setup(app):
    app.connect("source-read", add_navigation)
