"""Steps and checks for a page that is open in Chromium. The fixtures are in conftest.py."""

import os
from pathlib import Path

from playwright.sync_api import expect

from tests.conftest import missing
from tests.console.person import token

PHONE = {"width": 390, "height": 844}
DESKTOP = {"width": 1280, "height": 800}

_AXE = Path(__file__).parents[2] / ".axe/node_modules/axe-core/axe.min.js"
_FAULTS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
  .filter((fault) => ["serious", "critical"].includes(fault.impact))
  .flatMap((fault) => fault.nodes.map((node) => `${fault.id} at ${node.target}: ${node.failureSummary}`))"""
_BROKEN_WORDS = """() => {
  const broken = [], range = new Range(), texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const text = texts.currentNode;
    if (text.parentElement.closest("code, .unseen, .skip, thead, .brand")) continue;
    for (const word of text.data.matchAll(/(?<=^|\\s)\\p{L}{2,14}(?=[.,:?]?(\\s|$))/gu)) {
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => Math.round(box.top))).size > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""

expect.set_options(timeout=30_000)


def arrive(tab, site, path="", **who):
    """Sign in, as ana unless `actor=` names another, and open a path such as "runs/new"."""
    tab.goto(f"{site.url}/sign-in?code={token(site.app, 'link', **who)[1]}&next={path}")


def fits(tab):
    return tab.evaluate("() => document.documentElement.scrollWidth <= innerWidth")


def assert_accessible(tab):
    """axe-core finds no serious or critical fault on the open page, in either colour scheme."""
    if not _AXE.exists():
        missing("axe-core", "run scripts/axe")
    if not tab.evaluate("() => 'axe' in window"):
        tab.evaluate(f"() => {{ {_AXE.read_text()} }}")  # The content security policy would refuse a script element.
    faults = []
    for scheme in ("dark", "light"):
        tab.emulate_media(color_scheme=scheme)
        faults += [f"{scheme}: {fault}" for fault in tab.evaluate(_FAULTS)]
    assert not faults, "\n".join([tab.url, *faults])


def assert_readable_in_large_text(tab):
    """With the browser's text at twice its size, nothing scrolls sideways and no word is cut in two."""
    settings = tab.context.new_cdp_session(tab)
    try:
        for size in (20, 32):
            settings.send("Page.setFontSizes", {"fontSizes": {"standard": size}})
            tab.wait_for_function(f"() => getComputedStyle(document.documentElement).fontSize == '{size}px'")
            assert (tab.evaluate(_BROKEN_WORDS), fits(tab)) == ([], True), f"{tab.url} at {size}px"
    finally:
        settings.send("Page.setFontSizes", {"fontSizes": {"standard": 16}})


def covered_controls(tab, presses):
    """Those that something lies over once the Tab key has reached them."""
    covered = """async () => {
      await new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)));
      const control = document.activeElement, box = [...control.getClientRects()].at(-1);
      if (!control.closest("main") || box.height > innerHeight / 2) return null;
      const top = document.elementFromPoint(box.left + box.width / 2, box.bottom - 2);
      const bar = top?.closest("[data-sticky], .ticked");
      return !top || (bar && !bar.contains(control)) ? control.outerHTML : null;
    }"""
    found = []
    for _ in range(presses):
        tab.keyboard.press("Tab")
        found.append(tab.evaluate(covered))
    return [each for each in found if each]


def photograph(tab, name):
    """With ONCEWARD_TEST_SCREENSHOTS=FOLDER, save the open page there at both widths."""
    if folder := os.environ.get("ONCEWARD_TEST_SCREENSHOTS"):
        before = tab.viewport_size
        for device, size in (("desktop", DESKTOP), ("phone", PHONE)):
            tab.set_viewport_size(size)
            tab.screenshot(path=Path(folder) / f"{name}-{device}.png", full_page=True, caret="initial")
        tab.set_viewport_size(before)
