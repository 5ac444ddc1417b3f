"""Generate docs/images/report.png, a screenshot of part of the report on datasets/shapes.

python scripts/make_report_screenshot.py  # Needs Chromium.
"""

import io
import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import detection_eval as de

ROOT = Path(__file__).parents[1]
SHAPES = ROOT / "datasets" / "shapes"
# The screenshot shows the summary, the classes and one row of images.
SCREENSHOT_CSS = """
#comparison, #errors, #method, footer, #gallery li:nth-child(n+5), #images .centered,
section > p.muted:not(#protocol) { display: none; }
section { margin-bottom: 1.25rem; }
body { padding: 1.5rem 1.5rem 0; }
"""


def main() -> None:
    detectors = [SHAPES / "results" / name for name in ("eager", "careful")]
    report = de.report(SHAPES, detectors, title="Synthetic shapes")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 800}, device_scale_factor=1.5)
        page.set_content(report.html)
        page.add_style_tag(content=SCREENSHOT_CSS)
        screenshot = Image.open(io.BytesIO(page.screenshot(full_page=True))).convert("RGB")
    quantized = screenshot.quantize(256, Image.Quantize.MAXCOVERAGE, 2, dither=Image.Dither.NONE)
    quantized.save(ROOT / "docs" / "images" / "report.png", optimize=True)


if __name__ == "__main__":
    main()
