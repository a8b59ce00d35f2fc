"""What the documents say of each other, of the crates and of the settings is true."""

import re
import tomllib

import pytest

from pages import PAGES, ROOT


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES if f"](docs/{page.name}) |" not in (ROOT / "README.md").read_text()] == []


def test_the_crates_use_what_the_architecture_says():
    def name(folder):
        return folder.removeprefix("crates/")

    folders = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["dependencies"]
    actual = {}
    for pattern in "crates/*", "crates/embedding/*", "plugins/*", "build-support/kernel-library":
        for manifest in ROOT.glob(f"{pattern}/Cargo.toml"):
            uses = tomllib.loads(manifest.read_text()).get("dependencies", {})
            ours = {name(folders[crate]["path"]) for crate in uses if crate.startswith("tenon-")}
            actual[name(str(manifest.parent.relative_to(ROOT)))] = ours
    rows = re.findall(r"^\| (`.*?) \|.*\|(.*)\|$", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    said = {crate: set(re.findall("`(.*?)`", uses)) for crates, uses in rows for crate in re.findall("`(.*?)`", crates)}
    assert said == actual


def test_every_client_option_is_documented():
    lists = {
        "runtime/src/settings.rs": "NAMES",
        "cpu/src/device.rs": "OPTIONS",
        "gpu/src/device/settings.rs": "OPTIONS",
    }
    options = set()
    for file, name in lists.items():
        declared = re.search(rf"const {name}:.*?=\s*&?\[(.*?)\]", (ROOT / "crates" / file).read_text(), re.DOTALL)
        options.update(re.findall(r'"(\w+)"', declared[1]))
    # XLA's option has no variable.
    options.remove("memory_fraction")
    section = (ROOT / "docs/settings.md").read_text().partition("## Client options")[2]
    assert sorted(re.findall(r"^\| `TENON_(\w+)`", section, re.MULTILINE)) == sorted(map(str.upper, options))
