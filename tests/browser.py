"""Real Chromium, for the tests of the page and the report."""

from contextlib import contextmanager
from dataclasses import dataclass, field

from playwright.sync_api import Page, expect, sync_playwright

QUIET = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
PATIENCE_MS = 120_000
# Each would do something if it were read as HTML, as plotly's tags, entities or templates, or as part of a URL.
HOSTILE = (
    "<script>pwned=1</script>",
    "</script><!--",
    '"o\'neil" &amp;',
    "Zürich/東京+#?",
    "<b>x</b><br>",
    "<a href=x>y",
    "%{x} $1$",
    "<img src=x onerror=pwned=1>",
)

expect.set_options(timeout=PATIENCE_MS)


@dataclass
class Tab:
    page: Page
    requests: list = field(default_factory=list)
    complaints: list = field(default_factory=list)  # script errors, and breaches of the security policy

    def labels(self, chart):
        """The names beside a heat map's rows, from the top."""
        return self.page.locator(f"#{chart} .yaxislayer-above .ytick text").all_text_contents()

    def shapes(self, chart):
        """How many of each named kind of mark a heat map has."""
        shapes = self.page.evaluate("(id) => document.getElementById(id).layout.shapes", chart)
        return {one["name"]: one["path"].count("Z") or one["path"].count("M") // 2 for one in shapes if one["name"]}

    def point_at(self, chart, row, column):
        """Moves the mouse to that cell of a heat map."""
        area = self.page.locator(f"#{chart} .nsewdrag")
        area.scroll_into_view_if_needed()
        x, y = area.evaluate(
            """(area, [row, column]) => {
                const { data: [cells], layout } = area.closest(".js-plotly-plot"), box = area.getBoundingClientRect();
                const share = (at, [first, last]) => (at - first) / (last - first);
                return [box.left + box.width * share((column + 0.5) * cells.dx, layout.xaxis.range),
                        box.bottom - box.height * share((row + 0.5) * cells.dy, layout.yaxis.range)];
            }""",
            [row, column],
        )
        self.page.mouse.move(x, y)

    def click(self, chart, row, column):
        """plotly clicks the cell that it last saw the mouse over, and looks at most every 50 ms."""
        for _ in range(PATIENCE_MS // 100):
            self.point_at(chart, row, column)
            self.page.wait_for_timeout(100)
            if self.page.locator(f"#{chart}").evaluate("(plot) => plot._hoverdata?.[0].pointNumber") == [row, column]:
                break
        self.page.mouse.down()
        self.page.mouse.up()

    def check_themes(self, chart):
        """The page and its charts follow the system's theme, and nothing overflows a phone."""
        page = self.page
        for scheme, background, ink in (
            ("dark", "14, 18, 24", "154, 167, 184"),
            ("light", "243, 245, 248", "90, 102, 119"),
        ):
            page.emulate_media(color_scheme=scheme)
            expect(page.locator("body")).to_have_css("background-color", f"rgb({background})")
            expect(page.locator(f"#{chart} .ytick text").first).to_have_css("fill", f"rgb({ink})")
        page.set_viewport_size({"width": 360, "height": 740})
        page.wait_for_function("() => document.documentElement.scrollWidth <= 360")

    def check_harmless(self):
        assert self.page.evaluate("() => window.pwned") is None
        assert self.page.locator("main img, main script, svg a").count() == 0
        assert not self.complaints, self.complaints


@contextmanager
def chromium(executable):
    """Not a fixture of wider scope, since Playwright's event loop would stay in the way of other tests."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=QUIET, timeout=PATIENCE_MS)
        tab = Tab(browser.new_page(viewport={"width": 1280, "height": 900}))
        tab.page.set_default_timeout(PATIENCE_MS)
        tab.page.on("request", lambda request: tab.requests.append(request.url))
        tab.page.on("pageerror", lambda error: tab.complaints.append(str(error)))
        tab.page.on(
            "console", lambda message: message.type in ("error", "warning") and tab.complaints.append(message.text)
        )
        try:
            yield tab
        finally:
            browser.close()
