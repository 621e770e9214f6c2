"""For MkDocs. The pages are written to be read in the repository, so they link to files that lie outside docs/."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
PAGES = {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md", "CONTRIBUTING.md": "CONTRIBUTING.md"}
LINKED = r"\]\(\.\./([^)#]+)"


def on_files(files, config):
    """The pages at the top of the repository join the site, and so does any other file that is linked to."""
    texts = {
        page: re.sub(r"\]\((?!https?:|#)", "](../", (ROOT / name).read_text("utf-8")) for name, page in PAGES.items()
    }
    linked = {
        name
        for text in (*texts.values(), *(page.content_string for page in files.documentation_pages()))
        for name in re.findall(LINKED, text)
    }
    for page, text in texts.items():
        files.append(File.generated(config, page, content=text))
    for name in sorted(name for name in linked - PAGES.keys() if not name.startswith("docs/")):
        files.append(File.generated(config, f"{name}.txt", abs_src_path=str(ROOT / name)))
    return files


def on_page_markdown(markdown, **_):
    def within_site(match):
        name = match[1]
        return "](" + (name.removeprefix("docs/") if name.startswith("docs/") else PAGES.get(name, f"{name}.txt"))

    markdown = re.sub(r"(?m)^```python .*", "```python", re.sub(LINKED, within_site, markdown))
    return (
        re.sub(r"(?m)^- `(\w+\.[\w.]+)`(?:, with (.*))?$", _documented, markdown)
        if markdown.startswith("# API")
        else markdown
    )


def _documented(match):
    """A name in the API reference's lists becomes its docstring, and those of the members that follow it."""
    members = re.findall(r"`(\w+)`", match[2] or "")
    return f"\n::: {match[1]}\n" + f"    options:\n      members: {members}\n" * bool(members)
